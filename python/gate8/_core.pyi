from collections.abc import Sequence
from typing import Any, final

from numpy.typing import NDArray

version: str

@final
class Session:
    """One stream's state and scratch memory. A second thread that enters it gets an error."""

    def run(self, *inputs: object) -> tuple[NDArray[Any], ...]: ...
    def reset(self) -> None: ...
    def get_state(self) -> tuple[NDArray[Any], ...]: ...
    def set_state(self, *states: object) -> None: ...
    def save_state(self) -> bytes: ...
    def restore_state(self, saved: bytes, /) -> None: ...

@final
class Engine:
    """A model in C. Threads may share it. Inputs that do not fit go through `arrays.coerce`."""

    def run(self, *inputs: object) -> tuple[NDArray[Any], ...]:
        """Run once from the initial state. None leaves an optional input out."""
    def shapes(self, *inputs: object) -> tuple[tuple[str, tuple[int, ...]], ...]:
        """The dtype and shape that `run` would give each output."""
    def session(self) -> Session: ...
    def run_streams(
        self, sessions: Sequence[Session], inputs: Sequence[Sequence[object]]
    ) -> list[tuple[NDArray[Any], ...]]: ...
    def describe(self, with_constants: bool) -> tuple[Any, Any, Any]:
        """What `Graph.of` decodes."""

def build(values: Any, nodes: Any, ports: Any, simplify: bool) -> Engine:
    """What `Graph.build` calls."""

def operators() -> list[tuple[str, int, int, int, int, str, int, int]]: ...
def isa() -> str: ...
def kernel_sets() -> list[str]:
    """Those that this CPU has, from portable C upwards."""

def cap_isa(name: str | None) -> None:
    """Cap the kernel set of engines that are built from now on; None returns to GATE8_ISA."""

def set_num_threads(threads: int) -> None: ...
def get_num_threads() -> int: ...

# Each of these is one file in python/binding, and is typed where Python wraps it.
quantizing: Any
files: Any
training: Any
contraction: Any
firmware: Any
tensors: Any
