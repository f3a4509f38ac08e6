"""Makes one graph of the traces that took different branches, and has it check their conditions.

The conditions of the model's own code form a tree, with a trace at each leaf. What the traces have
in common is computed once. Where they part there is an `If`, and the nodes of each side run under a
guard. A side that no trace took gets a `Require`, which refuses the call with the user's line.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from textwrap import shorten
from typing import Any, TypeAlias

import numpy as np
import torch

from gate8.graph import Graph, Node, Port, operators
from gate8.torch.capture.builder import Builder, dtype_name
from gate8.torch.capture.formulas import describe
from gate8.torch.capture.free_sizes import Cause
from gate8.torch.capture.loops.whole_loops import collapse_loops, expand_loops
from gate8.torch.capture.translation import Test, Translation, fingerprint

Choice: TypeAlias = tuple[str, bool]  # a bool of the graph, and one of its two values
Route: TypeAlias = tuple[Choice, ...]


class CannotCombine(Exception):
    """The traces differ in more than a graph's branches can."""


def refusal_for(test: Test) -> str:
    """What a caller reads who breaks a condition. It holds no path of the exporting machine."""
    location = test.condition.location
    line = shorten(location.describe_line(Path(location.file).name), 160, placeholder="...")
    condition = shorten(describe(test.condition.formula), 160, placeholder="...")
    return (
        f"{line or 'the module'}: the export holds only where {condition}. If the module "
        "takes these sizes, export again with an example that has them: that runs, or says why not"
    )


def with_requirements(translation: Translation) -> Graph:
    """The graph of a single trace, with each condition checked as soon as it is known."""
    g, graph = translation.builder, translation.builder.graph
    checks: dict[str, list[Node]] = {}
    for test in translation.tests:
        value = test.value if test.wanted else g.fresh("size")
        negation = [] if test.wanted else [Node("Not", [test.value], [value])]
        checks.setdefault(test.value, []).extend([*negation, _requirement(g, test, value)])
    nodes = []
    for node in graph.nodes:
        nodes += [node, *(check for name in node.outputs for check in checks.pop(name, ()))]
    return replace(graph, nodes=[*(x for rest in checks.values() for x in rest), *nodes])


def _requirement(g: Builder, test: Test, value: str) -> Node:
    name = test.condition.location.module
    return Node("Require", [value], [g.fresh("checked")], {"message": refusal_for(test)}, name)


def combine(translations: Sequence[Translation]) -> Graph:
    """They all have ports. The first one's builder names the values that are added."""
    first, *others = translations
    return _Combination(first).of(others) if others else with_requirements(first)


@dataclass
class _Leaf:
    results: list[str]
    tests: list[Test]  # those that no branch of the tree stands for


@dataclass
class _Fork:
    test: Test
    sides: dict[bool, "_Fork | _Leaf"] = field(default_factory=dict)


class _Combination:
    def __init__(self, first: Translation) -> None:
        self._first, self._g = first, first.builder
        self._graph = replace(self._g.graph, constants=dict(self._g.graph.constants), nodes=[])
        self._known: dict[Any, Any] = {}  # the constants and the nodes, by what they compute
        self._producers: dict[str, Node] = {}
        self._dtypes: dict[str, object] = {}
        self._merged: dict[tuple[str, str, str], str] = {}
        self._requirements: list[Node] = []

    def of(self, others: Sequence[Translation]) -> Graph:
        tree: _Fork | _Leaf | None = None
        for translation in (self._first, *others):
            tree = _inserted(tree, self._adopt(translation))
        assert tree is not None
        results = iter(self._results(tree, ()))
        graphs = [translation.builder.graph for translation in (self._first, *others)]
        outputs, states = (
            [_common_port(ports) for ports in zip(*kinds, strict=True)]
            for kinds in zip(*((graph.outputs, graph.states) for graph in graphs), strict=True)
        )
        self._graph.outputs = [replace(port, value=next(results)) for port in outputs]
        self._graph.states = [replace(port, next=next(results)) for port in states]
        self._graph.nodes = list(expand_loops(self._guarded_in_order(), self._g.fresh))
        return self._graph

    def _adopt(self, translation: Translation) -> _Leaf:
        """Adds what the graph lacks of a trace's nodes."""
        graph, is_first = translation.builder.graph, translation is self._first
        if [port.name for port in graph.outputs] != [port.name for port in self._graph.outputs]:
            raise CannotCombine
        names = {port.value: port.value for port in (*graph.inputs, *graph.states)} | {"": ""}
        self._dtypes |= {port.value: port.dtype for port in (*graph.inputs, *graph.states)}
        for name, constant in graph.constants.items():
            if (key := fingerprint(constant)) not in self._known:
                self._known[key] = name if is_first else self._g.fresh(name)
                self._graph.constants[self._known[key]] = constant
                self._dtypes[self._known[key]] = str(key[0])
            names[name] = self._known[key]
        for node in collapse_loops(graph.nodes):
            inputs = [names[name] for name in node.inputs]
            added = self._add(replace(node, inputs=inputs), keep_names=is_first)
            for name, new in zip(node.outputs, added, strict=True):
                names[name] = new
                self._dtypes[new] = dtype_name(translation.builder.dtypes.get(name, torch.float32))
        results = [port.value for port in graph.outputs] + [port.next for port in graph.states]
        tests = [replace(test, value=names[test.value]) for test in translation.tests]
        return _Leaf([names[name] for name in results], tests)

    def _add(self, node: Node, purpose: str = "", keep_names: bool = False) -> list[str]:
        """The outputs of this node, or of an earlier one that computes the same.

        Nodes for another `purpose` are not shared: those of guards must not get guards themselves.
        """
        if (key := (purpose, _kind(node), *node.inputs)) not in self._known:
            outputs = [
                name and (name if keep_names else self._g.fresh(name)) for name in node.outputs
            ]
            self._known[key] = added = replace(node, outputs=outputs)
            self._graph.nodes.append(added)
            self._producers |= dict.fromkeys(filter(None, outputs), added)
        result: list[str] = self._known[key].outputs
        return result

    def _results(self, tree: _Fork | _Leaf, path: Route) -> list[str]:
        if isinstance(tree, _Leaf):
            for test in tree.tests:
                self._require(test, path)
            return tree.results
        fork = tree.test.value
        if len(tree.sides) == 1:
            self._require(tree.test, path)
            return self._results(tree.sides[tree.test.wanted], path)
        yes, no = (self._results(tree.sides[side], (*path, (fork, side))) for side in (True, False))
        return [_run(self._merge(fork, a, b)) for a, b in zip(yes, no, strict=True)]

    def _require(self, test: Test, path: Route) -> None:
        """It holds by itself for a call that takes another path."""
        value = self._literal((test.value, test.wanted))
        if path and "true" not in self._known:
            self._known["true"] = self._g.fresh("true")
            self._graph.constants[self._known["true"]] = np.array(True)
        for fork, side in reversed(path):
            sides = [value, self._known["true"]]
            [value] = self._add(Node("If", [fork, *(sides if side else sides[::-1])], ["size"]))
        if all(node.inputs != [value] for node in self._requirements):
            self._requirements.append(_requirement(self._g, test, value))

    def _literal(self, choice: Choice) -> str:
        value, side = choice
        return value if side else self._add(Node("Not", [value], ["size"]))[0]

    def _merge(self, test: str, yes: str, no: str) -> Generator[Any, str, str]:
        """The value that is `yes` or `no`. Where both come from one kind of node, that node is
        kept, and the choice is made among its inputs."""
        if yes == no or (test, yes, no) in self._merged:
            return self._merged.get((test, yes, no), yes)
        a, b = self._producers.get(yes), self._producers.get(no)
        if a and b and a.outputs.index(yes) == b.outputs.index(no) and self._are_alike(a, b):
            inputs = []
            for one, other in zip(a.inputs, b.inputs, strict=True):
                inputs.append((yield self._merge(test, one, other)))
            merged = self._add(replace(a, inputs=inputs))[a.outputs.index(yes)]
        else:
            [merged] = self._add(Node("If", [test, yes, no], [yes]))
        self._merged[test, yes, no], self._dtypes[merged] = merged, self._dtypes.get(yes)
        return merged

    def _are_alike(self, a: Node, b: Node) -> bool:
        if _kind(a) != _kind(b) or len(a.inputs) != len(b.inputs):
            return False
        differing = [(x, y) for x, y in zip(a.inputs, b.inputs, strict=True) if x != y]
        # Weights, axes and the like must stay constants.
        return all(
            x and y and self._dtypes.get(x) == self._dtypes.get(y)
            and x not in self._graph.constants
            and y not in self._graph.constants
            for x, y in differing
        )  # fmt: skip

    def _guarded_in_order(self) -> list[Node]:
        """The nodes that are used, each under the choices that all its uses have in common."""
        graph = self._graph
        results = [port.value for port in graph.outputs] + [port.next for port in graph.states]
        checked = [node.inputs[0] for node in self._requirements]
        paths: dict[str, Route] = dict.fromkeys([*results, *checked], ())
        guarded: list[tuple[Node, Route]] = []
        for node in reversed(graph.nodes):
            if uses := [paths[name] for name in node.outputs if name in paths]:
                path = _shared_start(uses)
                guarded.append((node, path))
                for index, name in enumerate(node.inputs):
                    is_side = node.op == "If" and index > 0
                    needed = (*path, (node.inputs[0], index == 1)) if is_side else path
                    paths[name] = _shared_start([needed, paths.get(name, needed)])
        guards = {id(node): self._guard(path) for node, path in guarded}
        ordered: dict[int, Node] = {}
        for root in (*self._requirements, *map(self._producers.get, results)):
            _run(self._visit(root, guards, ordered))
        return list(ordered.values())

    def _guard(self, path: Route) -> str:
        guard = ""
        for test, side in path:
            chosen = test if side else self._add(Node("Not", [test], ["guard"]), "guard")[0]
            both = Node("And", [guard, chosen], ["guard"])
            guard = self._add(both, "guard")[0] if guard else chosen
        return guard

    def _visit(
        self, node: Node | None, guards: dict[int, str], ordered: dict[int, Node]
    ) -> Generator[Any, Any, None]:
        if node is not None and id(node) not in ordered:
            guard = guards.get(id(node), "")
            for name in (guard, *node.inputs):
                yield self._visit(self._producers.get(name), guards, ordered)
            ordered[id(node)] = replace(node, guard=guard)


def _kind(node: Node) -> tuple[Any, ...]:
    """All but its inputs. Two layers stay two, whatever their weights."""
    name = node.name if operators()[node.op].products else ""
    return node.op, name, repr(sorted(node.attributes.items())), *map(bool, node.outputs)


def _inserted(tree: _Fork | _Leaf | None, leaf: _Leaf) -> _Fork | _Leaf:
    """A trace goes down the forks whose tests it has met, and adds one for each of its others."""
    if isinstance(tree, _Leaf):
        raise CannotCombine
    forks = (test for test in leaf.tests if test.condition.cause is Cause.PYTHON)
    test = next((test for test in forks if tree is None or test.value == tree.test.value), None)
    if test is None:
        if tree is not None:
            raise CannotCombine
        return leaf
    fork = tree or _Fork(test)
    rest = _Leaf(leaf.results, [other for other in leaf.tests if other.value != test.value])
    fork.sides[test.wanted] = _inserted(fork.sides.get(test.wanted), rest)
    return fork


def _common_port(ports: Sequence[Port]) -> Port:
    if len({(port.dtype, len(port.shape or ())) for port in ports}) > 1:
        raise CannotCombine
    axes = zip(*(port.shape or () for port in ports), strict=True)
    return replace(ports[0], shape=tuple(x[0] if len(set(x)) == 1 else None for x in axes))


def _shared_start(paths: Sequence[Route]) -> Route:
    alike = takewhile(lambda choices: len(set(choices)) == 1, zip(*paths, strict=False))
    return tuple(choices[0] for choices in alike)


def _run(call: Generator[Any, Any, Any]) -> Any:
    """Runs a recursion that yields its inner calls, since a graph is deeper than Python's stack."""
    stack, result = [call], None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as returned:
            stack.pop()
            result = returned.value
    return result
