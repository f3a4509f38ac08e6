"""Each loop of a graph as one node, for code that shares, guards or reorders nodes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from gate8.graph import Node


@dataclass
class WholeLoop(Node):
    """Its inputs are all the outer values that the loop reads, and its outputs the LoopEnd's.

    `nodes` number their values, so that equal loops have equal attributes.
    """

    nodes: tuple[Node, ...] = ()


def collapse_loops(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes, with a `WholeLoop` for each outermost loop."""
    loop: list[Node] = []
    for node in nodes:
        if not loop and node.op != "LoopBegin":
            yield node
            continue
        loop.append(node)
        if node.op == "LoopEnd" and node.inputs[0] == loop[0].outputs[0]:
            yield _collapsed(loop)
            loop = []


def expand_loops(nodes: Iterable[Node], fresh: Callable[[str], str]) -> Iterator[Node]:
    """The inverse. Each node of a loop gets the loop's guard, and `fresh` names its values."""
    for whole in nodes:
        if not isinstance(whole, WholeLoop):
            yield whole
            continue
        names = {name: fresh(node.name) for node in whole.nodes for name in node.outputs}
        names |= {f"in {index}": name for index, name in enumerate(whole.inputs)}
        names |= dict(zip(whole.nodes[-1].outputs, whole.outputs, strict=True))
        yield from (replace(_renamed(node, names), guard=whole.guard) for node in whole.nodes)


def _collapsed(loop: list[Node]) -> WholeLoop:
    own = dict.fromkeys(name for node in loop for name in node.outputs)
    read = dict.fromkeys(name for node in loop for name in node.inputs if name and name not in own)
    names = {name: str(index) for index, name in enumerate(own)}
    names |= {name: f"in {index}" for index, name in enumerate(read)}
    nodes = tuple(_renamed(node, names) for node in loop)
    text = repr([(node.op, node.inputs, node.attributes) for node in nodes])
    end = loop[-1]
    return WholeLoop(end.op, list(read), end.outputs, {"nodes": text}, end.name, nodes=nodes)


def _renamed(node: Node, names: dict[str, str]) -> Node:
    inputs, outputs = ([x and names[x] for x in side] for side in (node.inputs, node.outputs))
    return replace(node, inputs=inputs, outputs=outputs)
