"""Reads the values inside a graph as it runs, through the C core's node hook."""

import copy
from collections.abc import Iterable

from gate8 import _core
from gate8.graph import Array


class InnerValues:
    """A stream of an engine's model that also gives what its nodes compute.

    The graph is not changed, and runs unfused, with the same bits. `names` are those of nodes'
    outputs, as they stood in the `Graph` that was built; None stands for all.
    """

    def __init__(self, engine: _core.Engine, names: Iterable[str] | None = None) -> None:
        self._unfused = _core.profiling.unfused(engine)
        self.session = self._unfused.session()
        self._names = None if names is None else frozenset(names)

    def another(self) -> "InnerValues":
        """A new stream, on the same packed weights."""
        other = copy.copy(self)
        other.session = self._unfused.session()
        return other

    def run(self, *inputs: object) -> tuple[tuple[Array, ...], list[tuple[str, Array]]]:
        """One call: the model's outputs, and the inner values by name, in the order computed.

        A value in a branch that was not taken is left out, and one in a loop comes once a step.
        """
        return _core.profiling.inner_values(self.session, inputs, self._names)
