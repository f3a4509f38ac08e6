"""The `FrontEnd` of a `gate8.Model`."""

import itertools
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

from gate8 import _core
from gate8.calibration.counters import Counters
from gate8.calibration.front_end import (
    CallListener,
    FrontEnd,
    LayerListener,
    RecordedCall,
    floats_of,
)
from gate8.calibration.parameters import Parameters
from gate8.calibration.quantizer import Observer
from gate8.calibration.substitution import match_layers, with_substitutes
from gate8.containers import copy_arrays
from gate8.graph import Array, Graph, Node
from gate8.graph.inner_values import InnerValues
from gate8.graph.streaming import Timing
from gate8.model import Model, Session
from gate8.reporting import LayerRecord, Measurement, layer_records


@dataclass(frozen=True)
class GraphFrontEnd:
    """A `gate8.Model` never changes, and its state lives in its streams."""

    model: Model

    def copy(self) -> "GraphFrontEnd":
        return self

    def discard(self) -> None:
        pass

    def parameters(self) -> Parameters:
        return Parameters.of(self.model)

    @contextmanager
    def call(self) -> Iterator[Callable[[object], object]]:
        parameters = self.parameters()
        run = self.model.stream().run if self.model.states else self.model.run

        def call(item: object) -> object:
            if isinstance(item, Mapping) and set(item).isdisjoint(parameters.names):
                return run(item)  # whose error lists the names
            return run(parameters.select(item))

        yield call

    def record(self, listener: CallListener, *, outputs: bool = True) -> "_GraphRecorder":
        return _GraphRecorder(self.model, listener, outputs)

    def repeatably(self) -> AbstractContextManager[object]:
        return nullcontext()

    def count(self) -> "tuple[GraphFrontEnd, Counters]":
        observer = Observer(self.model.engine, sample=False, tally=True)
        return GraphFrontEnd(Model(self.model.engine, observer)), Counters([observer])

    def pair(self, quantized: FrontEnd, replay: Callable[[FrontEnd], None]) -> "GraphPair":
        assert isinstance(quantized.model, Model)
        return GraphPair(partial(Graph.of, self.model.engine), quantized.model.engine)

    def layer_records(self, *, by_product: bool = False) -> list[LayerRecord]:
        return layer_records(self.model.engine, by_product=by_product)

    def stored_bytes(self) -> int:
        return len(self.model.to_bytes())

    def keep(self, measurement: Measurement) -> None:
        self.model.measurement = measurement

    def measurement(self) -> Measurement | None:
        return self.model.measurement


class GraphPair:
    """The `Pair` of two graphs whose layers have the same names."""

    def __init__(self, reference: Callable[[], Graph], quantized: _core.Engine) -> None:
        """`reference` makes the same graph at each call, so that its weights need not be kept."""
        self._reference, self._quantized = reference, quantized
        graph = reference()
        self._nodes = graph.nodes
        self._matched = set(match_layers(graph, [Graph.of(quantized)]))
        self.names = {graph.nodes[index].name for index in self._matched}

    def alone(self, names: Collection[str]) -> GraphFrontEnd:
        return GraphFrontEnd(Model(self._substituted(names).build(release=True)))

    def side_by_side(self, listener: LayerListener) -> GraphFrontEnd:
        graph = self._substituted(self.names)
        counterparts, graph.nodes = graph.nodes, []
        compared = {}
        for index, node in enumerate(self._nodes):
            graph.nodes.append(node)
            if index in self._matched:
                compared[f"counterpart {index}"] = node
                graph.nodes.append(replace(counterparts[index], outputs=[f"counterpart {index}"]))
        engine = graph.build(release=True)
        return GraphFrontEnd(Model(engine, _SideBySide(engine, compared, listener)))

    def _substituted(self, names: Collection[str]) -> Graph:
        graph = self._reference()
        matched = match_layers(graph, [Graph.of(self._quantized)])
        chosen = {index: one for index, one in matched.items() if self._nodes[index].name in names}
        return with_substitutes(graph, chosen)


class _SideBySide:
    """The runner of a graph in which some nodes are followed by their counterparts."""

    def __init__(
        self, engine: _core.Engine, compared: Mapping[str, Node], listener: LayerListener
    ) -> None:
        self._engine, self._compared, self._listener = engine, compared, listener
        self._inner = InnerValues(engine, [*compared, *(n.outputs[0] for n in compared.values())])
        self._stateless = self.session()
        self._needs_flush = Timing.of(engine).needs_flush

    def run(self, *inputs: object) -> tuple[Array, ...]:
        if self._needs_flush:  # no session gives a whole clip's outputs
            return self._engine.run(*inputs)
        self._stateless.reset()
        return self._stateless.run(*inputs)

    def session(self) -> "_SideBySideSession":
        return _SideBySideSession(self._inner.another(), self._compared, self._listener)


class _SideBySideSession:
    """`compared` gives the node that each counterpart's output is compared with."""

    def __init__(
        self, inner: InnerValues, compared: Mapping[str, Node], listener: LayerListener
    ) -> None:
        self._inner, self._compared, self._listener = inner, compared, listener
        session = self._inner.session
        self.reset, self.flush = session.reset, session.flush
        self.get_state, self.set_state = session.get_state, session.set_state
        self.save_state, self.restore_state = session.save_state, session.restore_state

    def run(self, *inputs: object) -> tuple[Array, ...]:
        outputs, values = self._inner.run(*inputs)
        latest: dict[str, Array] = {}
        for name, value in values:
            if node := self._compared.get(name):
                if (expected := latest.pop(node.outputs[0], None)) is not None and expected.size:
                    self._listener(node, expected, value)
            else:
                latest[name] = value
        return outputs


class _GraphRecorder:
    """Runs a `gate8.Model`, and reports each call of it and of its streams."""

    def __init__(self, model: Model, listener: CallListener, outputs: bool) -> None:
        self._runner = model.runner
        self._names = [port.name for port in model.outputs] if outputs else []
        self._listener = listener
        self._listening = threading.Lock()
        self._numbers = itertools.count()
        self._replayed: dict[str | int, _RecordedSession] = {}
        self.front_end = GraphFrontEnd(Model(model.engine, self))
        self._stream: Callable[..., object] | None = None

    def run(self, *inputs: object) -> tuple[Array, ...]:
        return self.report(RecordedCall("", "run", copy_arrays(inputs)), self._runner.run(*inputs))

    def session(self) -> "_RecordedSession":
        return _RecordedSession(self, self._runner.session(), next(self._numbers))

    def report(self, call: RecordedCall, results: tuple[Array, ...]) -> tuple[Array, ...]:
        """Tell the listener of a call, and pass its results on."""
        outputs = {name: array.copy() for name, array in zip(self._names, results, strict=False)}
        with self._listening:
            self._listener(call, floats_of(outputs) or {n: 1.0 * a for n, a in outputs.items()})
        return results

    def close(self) -> None:
        """Its model refers back to it, which would keep the engine until Python next collects."""
        vars(self).clear()

    def replay(self, call: RecordedCall) -> None:
        """Make a recorded call, which may be one of the module that the model was exported from."""
        if call.method == "run" and call.target == "":
            self.run(*call.arguments)
        elif isinstance(call.target, str):
            if self._stream is None:
                model = self.front_end.model
                self._stream = model.stream() if model.states else model
            self._stream(*call.arguments, **call.keywords)
        else:
            if call.target not in self._replayed:
                self._replayed[call.target] = self.session()
            getattr(self._replayed[call.target], call.method)(*call.arguments)


class _RecordedSession:
    def __init__(self, recorder: _GraphRecorder, session: Session, number: int) -> None:
        self._recorder, self._session, self._number = recorder, session, number
        self.get_state, self.save_state = session.get_state, session.save_state

    def run(self, *inputs: object) -> tuple[Array, ...]:
        call = RecordedCall(self._number, "run", copy_arrays(inputs))
        return self._recorder.report(call, self._session.run(*inputs))

    def flush(self, *inputs: object) -> tuple[Array, ...]:
        call = RecordedCall(self._number, "flush", copy_arrays(inputs))
        return self._recorder.report(call, self._session.flush(*inputs))

    def reset(self) -> None:
        self._session.reset()
        self._recorder.report(RecordedCall(self._number, "reset", ()), ())

    def set_state(self, *states: object) -> None:
        self._session.set_state(*states)
        self._recorder.report(RecordedCall(self._number, "set_state", copy_arrays(states)), ())

    def restore_state(self, saved: bytes) -> None:
        self._session.restore_state(saved)
        self._recorder.report(RecordedCall(self._number, "restore_state", (saved,)), ())
