"""The `FrontEnd` of a `gate8.Model`."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from gate8.calibration.counters import Counters
from gate8.calibration.front_end import (
    CallListener,
    FrontEnd,
    LayerListener,
    Outputs,
    RecordedCall,
    SideBySide,
    floats_of,
)
from gate8.calibration.parameters import Parameters
from gate8.calibration.quantizer import Observer
from gate8.calibration.substitution import expose, match_layers, with_substitutes
from gate8.containers import copy_arrays
from gate8.graph import Array, Graph
from gate8.model import Model, Session
from gate8.reporting import LayerRecord, layer_records


@dataclass(frozen=True)
class GraphFrontEnd:
    """A `gate8.Model` never changes, and its state lives in its streams."""

    model: Model

    def copy(self) -> "GraphFrontEnd":
        return self

    def parameters(self) -> Parameters:
        return Parameters.of(self.model.inputs)

    @contextmanager
    def call(self) -> Iterator[Callable[[object], object]]:
        parameters = self.parameters()
        run = self.model.stream().run if self.model.states else self.model.run

        def call(item: object) -> object:
            if isinstance(item, Mapping) and set(item).isdisjoint(parameters.names):
                return run(item)  # whose error lists the names
            return run(parameters.select(item))

        yield call

    def record(self, listener: CallListener) -> "_GraphRecorder":
        return _GraphRecorder(self.model, listener)

    def count(self) -> "tuple[GraphFrontEnd, Counters]":
        observer = Observer(self.model.engine, sample=False, tally=True)
        return GraphFrontEnd(Model(self.model.engine, observer)), Counters([observer])

    def pair(self, quantized: FrontEnd, replay: Callable[[FrontEnd], None]) -> "GraphPair":
        assert isinstance(quantized.model, Model)
        return GraphPair(Graph.of(self.model.engine), Graph.of(quantized.model.engine))

    def layer_records(self) -> list[LayerRecord]:
        return layer_records(self.model.engine)


class GraphPair:
    """The `Pair` of two graphs whose layers have the same names."""

    def __init__(self, reference: Graph, quantized: Graph) -> None:
        self._reference = reference
        self._counterparts = match_layers(reference, [quantized])
        self.names = {reference.nodes[index].name for index in self._counterparts}

    def alone(self, name: str) -> GraphFrontEnd:
        nodes = self._reference.nodes
        chosen = {
            index: counterpart
            for index, counterpart in self._counterparts.items()
            if nodes[index].name == name
        }
        return GraphFrontEnd(Model(with_substitutes(self._reference, chosen).build()))

    def side_by_side(self, listener: LayerListener) -> SideBySide:
        graph = with_substitutes(self._reference, self._counterparts)
        counterparts, graph.nodes = graph.nodes, list(self._reference.nodes)
        graph.outputs = list(graph.outputs)
        for index in self._counterparts:
            node = self._reference.nodes[index]
            graph.nodes.append(replace(counterparts[index], outputs=[f"counterpart {index}"]))
            expose(graph, node.outputs[0], node.guard, f"expected {index}")
            expose(graph, f"counterpart {index}", node.guard, f"actual {index}")

        def finish_call(outputs: Outputs) -> None:
            for index in self._counterparts if outputs else ():
                if (expected := outputs[f"expected {index}"]).size:
                    listener(self._reference.nodes[index], expected, outputs[f"actual {index}"])

        return SideBySide(GraphFrontEnd(Model(graph.build())), finish_call)


class _GraphRecorder:
    """Runs a `gate8.Model`, and reports each call of it and of its streams."""

    def __init__(self, model: Model, listener: CallListener) -> None:
        self._runner = model.runner
        self._names = [port.name for port in model.outputs]
        self._listener = listener
        self._numbers = itertools.count()
        self._replayed: dict[str | int, _RecordedSession] = {}
        self.front_end = GraphFrontEnd(Model(model.engine, self))
        self._stream: Callable[..., object] | None = None

    def run(self, *inputs: object) -> tuple[Array, ...]:
        return self.report(RecordedCall("", "run", copy_arrays(inputs)), self._runner.run(*inputs))

    def session(self) -> "_RecordedSession":
        return _RecordedSession(self, self._runner.session(), next(self._numbers))

    def run_streams(
        self, sessions: Sequence["_RecordedSession"], inputs: Sequence[Sequence[object]]
    ) -> list[tuple[Array, ...]]:
        return [session.run(*step) for session, step in zip(sessions, inputs, strict=True)]

    def report(self, call: RecordedCall, results: tuple[Array, ...]) -> tuple[Array, ...]:
        """Tell the listener of a call, and pass its results on."""
        outputs = dict(zip(self._names, copy_arrays(results), strict=False))
        self._listener(call, floats_of(outputs) or {n: 1.0 * a for n, a in outputs.items()})
        return results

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
