"""`gate8.compare`: where a quantized model loses its accuracy."""

from gate8 import old_names

old_names.serve(__name__)
