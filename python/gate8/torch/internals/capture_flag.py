"""Whether `gate8.export` is tracing in this thread. PyTorch's own flag holds for the process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Flag(threading.local):
    is_set = False


THREAD = _Flag()


@contextmanager
def capturing(is_set: bool) -> Iterator[None]:
    before, THREAD.is_set = THREAD.is_set, is_set
    try:
        yield
    finally:
        THREAD.is_set = before
