"""Writes constants and nodes into a `Graph`. Each front end adds its conveniences on top."""

from collections.abc import Mapping, Sequence

from gate8 import _core
from gate8.errors import Error
from gate8.graph import Attribute, Constant, Graph, Node
from gate8.graph.names import Names


class TooManyNodesError(Error):
    """A graph has passed the limit, so there is no use in building the rest."""


def require_room(nodes: int) -> None:
    """Refuses a graph of so many nodes, if that is past the limit."""
    if nodes > _core.MAX_NODES:
        raise TooManyNodesError(
            f"the graph is past the limit of {_core.MAX_NODES} nodes. If it is a loop that was "
            "unrolled, keep the loop, or export one step and stream it."
        )


class GraphBuilder:
    """A graph under construction, in which no two values share a name."""

    def __init__(self) -> None:
        self.graph = Graph()
        self._names = Names([_core.METADATA_NAME])
        self._foldable: set[str] = set()

    def fresh(self, name: str) -> str:
        """Reserves `name` for a value, or a name like it, and returns that."""
        return self._names.fresh(name)

    def add_constant(self, name: str, contents: Constant) -> str:
        """Adds a constant under a fresh name like `name`, and returns that name."""
        name = self.fresh(name)
        self.graph.constants[name] = contents
        return name

    def add_node(
        self,
        op: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        attributes: Mapping[str, Attribute],
        *,
        name: str = "",
        guard: str = "",
    ) -> list[str]:
        """Appends a node, and returns its outputs: fresh names like those in `outputs`."""
        return self._append(Node(op, list(inputs), list(outputs), dict(attributes), name, guard))

    def _append(self, node: Node) -> list[str]:
        """The node's outputs are still the names that were asked for."""
        require_room(len(self.graph.nodes) + 1)
        node.outputs = [self.fresh(output) for output in node.outputs]
        self.graph.nodes.append(node)
        if node.op != "LoopBegin" and all(map(self.is_foldable, filter(None, node.inputs))):
            self._foldable.update(node.outputs)
        return node.outputs

    def is_foldable(self, value: str) -> bool:
        """Whether a value depends on constants alone, so that simplifying makes it a constant."""
        return value in self.graph.constants or value in self._foldable
