"""`python -m gate8` is the `gate8` command."""

import sys

from gate8.cli import main

if __name__ == "__main__":
    sys.exit(main())
