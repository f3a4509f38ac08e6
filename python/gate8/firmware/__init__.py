"""The C export."""

from gate8 import old_names

old_names.serve(__name__)
