# The static and shared libraries, gate8-run, and what installs them.
