"""The kernel set and the threads that gate8 uses."""

import operator

from gate8 import _core
from gate8.errors import Error

_MOST_THREADS = 256


def isa() -> str:
    """The kernel set in use, such as "avx2". The GATE8_ISA environment variable caps it."""
    return _core.isa()


def set_num_threads(threads: int) -> None:
    """Let each call use up to `threads` threads; the default is 1. Results do not change."""
    if not hasattr(threads, "__index__") or not 1 <= operator.index(threads) <= _MOST_THREADS:
        raise Error(f"set_num_threads takes an integer from 1 to {_MOST_THREADS}, not {threads!r}")
    _core.set_num_threads(operator.index(threads))


def get_num_threads() -> int:
    """What `set_num_threads` last set."""
    return _core.get_num_threads()
