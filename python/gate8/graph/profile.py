"""What `Model.profile` gives: where the time of one call goes."""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from gate8 import _core
from gate8.display.tables import Table
from gate8.errors import Error
from gate8.graph import Array, Graph, Node, Port

_LEAST_CALLS, _MOST_CALLS = 3, 2000
# A product that stays in cache and on one thread, and is wide enough for quantizing not to count.
_PEAK_ROWS, _PEAK_INPUTS, _PEAK_OUTPUTS = 32, 512, 384


@dataclass(frozen=True)
class NodeTime:
    """One node as it runs. It may have taken over its neighbours, such as an activation."""

    name: str
    operator: str
    input_shape: tuple[int, ...]  # of its first input
    output_shape: tuple[int, ...]
    seconds: float
    multiply_adds: int
    share_of_peak: float  # the time that its multiply-adds take at one core's peak, over `seconds`


@dataclass(frozen=True)
class OperatorTime:
    """All nodes of one operator."""

    operator: str
    count: int
    seconds: float
    multiply_adds: int
    share_of_peak: float


@dataclass(frozen=True, repr=False)
class Profile:
    """Medians over `calls` calls. Prints as two tables: by node, and by operator."""

    nodes: list[NodeTime]
    calls: int
    integer_peak: float  # multiply-adds a second, measured on this core
    float_peak: float

    @property
    def seconds(self) -> float:
        """Of all nodes. A call from Python adds a few microseconds."""
        return sum(node.seconds for node in self.nodes)

    @property
    def operators(self) -> list[OperatorTime]:
        """The costliest first."""
        names = dict.fromkeys(node.operator for node in self.nodes)
        totals = (_total(name, [x for x in self.nodes if x.operator == name]) for name in names)
        return sorted(totals, key=lambda total: -total.seconds)

    def __repr__(self) -> str:
        return "\n\n".join([*(table.text() for table in self._tables()), self._footnote()])

    def _repr_html_(self) -> str:
        return "".join(table.html() for table in self._tables()) + f"<p>{self._footnote()}</p>"

    def _tables(self) -> list[Table]:
        figures = ["microseconds", "of time", "multiply-adds", "of peak"]
        nodes = [
            [x.name or "(model)", x.operator, str(list(x.output_shape)), *self._figures(x)]
            for x in self.nodes
        ]
        totals = [*self.operators, _total("total", self.nodes)]
        operators = [[x.operator, str(x.count), *self._figures(x)] for x in totals]
        return [
            Table(["layer", "operator", "output", *figures], nodes, range(3, 7)),
            Table(["operator", "nodes", *figures], operators, range(1, 6)),
        ]

    def _figures(self, part: NodeTime | OperatorTime) -> list[str]:
        times = [f"{part.seconds * 1e6:,.1f}", f"{_share(part.seconds, self.seconds):.1%}"]
        if not part.multiply_adds:
            return [*times, "", ""]
        return [*times, f"{part.multiply_adds:,}", f"{part.share_of_peak:.0%}"]

    def _footnote(self) -> str:
        return (
            f"Medians of {self.calls:,} calls. One core's peak is {self.integer_peak / 1e9:.1f} "
            f"billion multiply-adds a second in int8, and {self.float_peak / 1e9:.1f} in float."
        )


def profile(engine: _core.Engine, inputs: Sequence[object], seconds: float) -> Profile:
    """Call one stream of the engine on these inputs for about `seconds`, and time each node."""
    if not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
        raise Error(f"seconds must be a number from 0 up, not {seconds!r}")
    session, arguments = engine.session(), tuple(inputs)
    records = _core.profiling.time_nodes(session, arguments)  # also plans, and warms the caches
    times: list[list[float]] = []
    end = time.perf_counter() + seconds
    while len(times) < _LEAST_CALLS or (len(times) < _MOST_CALLS and time.perf_counter() < end):
        session.reset()  # so that every call has the same shapes
        times.append([x[-1] if x else 0.0 for x in _core.profiling.time_nodes(session, arguments)])
    integer_peak, float_peak = _peaks(_core.isa())
    nodes = []
    for record, column in zip(records, zip(*times, strict=True), strict=True):
        if record:
            name, operator, input_shape, output_shape, integer, floats, _ = record
            median = statistics.median(column)
            share = _share(integer / integer_peak + floats / float_peak, median)
            nodes.append(
                NodeTime(name, operator, input_shape, output_shape, median, integer + floats, share)
            )
    return Profile(nodes, len(times), integer_peak, float_peak)


def _total(operator: str, nodes: Sequence[NodeTime]) -> OperatorTime:
    seconds = sum(node.seconds for node in nodes)
    at_peak = sum(node.seconds * node.share_of_peak for node in nodes)
    multiply_adds = sum(node.multiply_adds for node in nodes)
    return OperatorTime(operator, len(nodes), seconds, multiply_adds, _share(at_peak, seconds))


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


@cache
def _peaks(_isa: str) -> tuple[float, float]:
    """The best rates of the current kernel set on one thread: in int8, and in float."""
    weight = np.ones((_PEAK_OUTPUTS, _PEAK_INPUTS), np.float32)
    return (
        _best_rate({"weight": weight.astype(np.int8), "scale": weight[:, 0]}),
        _best_rate({"weight": weight}),
    )


def _best_rate(constants: dict[str, Array]) -> float:
    graph = Graph([Port("x", "float32")], [Port("y", "float32")], constants={**constants})
    graph.nodes.append(Node("Linear", ["x", *constants], ["y"]))
    session = graph.build().session()
    rows = np.ones((_PEAK_ROWS, _PEAK_INPUTS), np.float32)
    records = (_core.profiling.time_nodes(session, (rows,))[0] for _ in range(30))
    least = min(record[-1] for record in records if record)
    return _PEAK_ROWS * _PEAK_INPUTS * _PEAK_OUTPUTS / max(least, 1e-9)
