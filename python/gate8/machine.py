"""The kernel set and the threads that gate8 uses."""

import operator

from gate8 import _core
from gate8.errors import Error


def isa() -> str:
    """The kernel set in use, such as "avx2". The GATE8_ISA environment variable caps it."""
    return _core.isa()


def set_num_threads(threads: int) -> None:
    """Let each call use up to `threads` threads; the default is 1. Results do not change."""
    most = _core.MAX_THREADS
    if not hasattr(threads, "__index__") or not 1 <= operator.index(threads) <= most:
        raise Error(f"set_num_threads takes an integer from 1 to {most}, not {threads!r}")
    _core.set_num_threads(operator.index(threads))


def get_num_threads() -> int:
    """What `set_num_threads` last set."""
    return _core.get_num_threads()
