"""Where the C library lies inside the installed package.

`python -m gate8.c_library` prints the prefix, which holds `include/` and `lib/`.
"""

from pathlib import Path

from gate8 import _core
from gate8.errors import Error


def get_include() -> str:
    """The folder that holds gate8.h."""
    return str(_prefix() / "include")


def get_library_dir() -> str:
    """The folder that holds the static and shared libraries, `cmake/` and `pkgconfig/`."""
    return str(_prefix() / "lib")


def _prefix() -> Path:
    prefix = Path(_core.__file__).resolve().parent
    if not (prefix / "include/gate8.h").is_file():
        raise Error(f"{prefix} holds no C library. Install gate8 with pip, or build it with CMake.")
    return prefix


if __name__ == "__main__":
    print(_prefix())
