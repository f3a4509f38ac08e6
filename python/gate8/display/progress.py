"""A progress bar that appears only on a terminal."""

import sys
import time
from types import TracebackType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import rich.progress


class Progress:
    """A context in which `advance` counts steps. `total` is None if it is not known."""

    _open = 0  # only the outermost shows

    def __init__(self, title: str, total: int | None = None) -> None:
        self._title, self._total, self._done = title, total, 0
        self._bar: rich.progress.Progress | None = None
        self._drawn = 0.0

    def __enter__(self) -> "Progress":
        Progress._open += 1
        if Progress._open == 1 and sys.stderr is not None and sys.stderr.isatty():
            self._bar = _start_bar(self._title, self._total)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        Progress._open -= 1
        if self._bar:
            self._draw(self._bar)
            self._bar.stop()

    def advance(self, title: str | None = None) -> None:
        """Count one step, and perhaps say what comes next."""
        self._done += 1
        self._title = title or self._title
        if self._bar and time.monotonic() - self._drawn > 0.05:
            self._draw(self._bar)

    def _draw(self, bar: "rich.progress.Progress") -> None:
        self._drawn = time.monotonic()
        bar.update(bar.task_ids[0], completed=self._done, description=self._title)


def _start_bar(title: str, total: int | None) -> "rich.progress.Progress | None":
    try:
        from rich import console, progress
    except ImportError:
        return None
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task(title, total=total)
    bar.start()
    return bar
