"""`gate8.export`: its options, the order of its steps, and what it tells the user."""

import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

from gate8.errors import Error, QuantizationWarning
from gate8.model import Model
from gate8.torch import qat
from gate8.torch.capture import ports, verification
from gate8.torch.capture.entry_point import EntryPoint, Method, Tensors, method_in
from gate8.torch.capture.packed_sequences import take_traced_sequences
from gate8.torch.capture.recorder import DependsOnData, Specialized, Untraceable, trace
from gate8.torch.capture.shape_probing import Axis, ShapeProbe, Shapes, randomized, read_shapes
from gate8.torch.capture.streaming import make_streaming
from gate8.torch.capture.translation import Translation, translate
from gate8.torch.copying import copy_model
from gate8.torch.internals import eager
from gate8.torch.swap import layers, swap


def export(
    model: nn.Module,
    example_inputs: object,
    *,
    method: Method = None,
    output_names: Sequence[str] | None = None,
    shapes: Shapes | None = None,
    state: Mapping[str, str] | None = None,
    initial_state: Literal["zeros", "current"] | Mapping[str, object] | None = None,
    carry: bool = False,
) -> Model:
    """Capture a module, quantized or float, as a model that runs without PyTorch.

    The module is left as it was, and the result is checked against it.

    Args:
        example_inputs: A tuple of the arguments, or a dict by name. Those that are not tensors
            become constants.
        method: What to export in place of `forward`: a method's name, or a function of the model
            and the inputs.
        output_names: One for each tensor returned; by default `output_0`, ... or a dict's keys.
        shapes: Fixes sizes, by input name, as in `{"x": (1, None, 40)}`.
        state: Pairs inputs with the outputs that feed them on a stream's next call.
        initial_state: "zeros", "current" (what the module holds now), or arrays by name.
        carry: Keep the state of recurrent layers and the past of causal convolutions, so that a
            model that was trained on whole clips can be fed frame by frame.
    """
    if not isinstance(model, nn.Module):
        raise Error(f"gate8.export takes a torch.nn.Module, not {type(model).__name__}")
    if isinstance(model, torch.jit.ScriptModule):
        raise Error("gate8.export cannot look inside TorchScript. Pass the nn.Module.")
    if not isinstance(initial_state, Mapping | None) and (
        not isinstance(initial_state, str) or initial_state not in ("zeros", "current")
    ):
        raise Error('initial_state= takes "zeros", "current", or a dict of arrays by name')
    notes: list[str] = []
    with _eval_settings(notes), _original_protected(model, method):
        entry = EntryPoint.of(_private_copy(model), method_in(model, method), example_inputs)
        outputs = _discover_state(entry)
        names = ports.read_output_names(output_names, outputs)
        probe = ShapeProbe(entry, ports.read_pairs(state, entry.inputs, outputs, names), outputs)
        sizes = read_shapes(shapes, entry.inputs)
        if carry:  # it fixes sizes last, and a chunk may be too short for the module itself
            with suppress(Error):
                probe.fix(sizes)
            probe.fixed.clear()
        else:
            probe.fix(sizes)
        capture = _capture(probe, sizes, notes)
        g = capture.translation.builder
        ports.pair_state(g, probe.pairs)
        if initial_state == "zeros":
            ports.clear_state(g)
        batch = verification.find_batch(g.graph, capture.sample, capture.tolerance)
    ports.name_outputs(g.graph, names)
    likely_time = make_streaming(capture.translation, sizes) if carry else capture.stepped
    ports.name_axes(g, batch, likely_time)
    if isinstance(initial_state, Mapping):
        ports.give_initial_state(g, initial_state)
    for note in dict.fromkeys([*notes, *_notes_on_state(entry, initial_state)]):
        warnings.warn(note, QuantizationWarning, stacklevel=2)
    return Model(g.graph.build(simplify=not carry))


@contextmanager
def _eval_settings(notes: list[str]) -> Iterator[None]:
    """Plain float32 eval that leaves the random numbers alone. Our own warnings join `notes`."""
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
            torch.random.fork_rng(devices=[]),
            warnings.catch_warnings(record=True, action="ignore") as caught,
        ):
            warnings.simplefilter("always", QuantizationWarning)
            yield
        notes += [str(warning.message) for warning in caught]
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)


@contextmanager
def _original_protected(model: nn.Module, method: Method) -> Iterator[None]:
    """Raises if `method=` calls the user's own model, and not the copy that it is handed."""
    modules = {id(module) for module in model.modules()} if callable(method) else set()
    thread = threading.get_ident()

    def refuse(module: nn.Module, _inputs: object) -> None:
        if id(module) in modules and threading.get_ident() == thread:
            raise Error(
                "method= must use the model that it is handed, as in lambda m, x: m.step(x)"
            )

    with register_module_forward_pre_hook(refuse) if modules else nullcontext():
        yield


def _private_copy(model: nn.Module) -> nn.Module:
    """What export runs and compares with: in eval mode, and converted if it is in training."""
    model = eager.unwrap(model)
    if any(layer.layer_trainer is not None for layer in layers(model).values()):
        return qat.convert(model)
    return copy_model(model).eval()


def _discover_state(entry: EntryPoint) -> Tensors:
    """Finds the module's state, and returns its outputs for the example."""
    outputs: Tensors = {}
    accepted: list[Tensors] = []

    def again() -> None:
        if accepted:
            entry.step(accepted[0])
            return
        try:
            accepted.append(randomized(entry.inputs, 0))
            entry.step(accepted[0])
        except Exception:  # the user's code may insist on the example's own values
            accepted[0] = entry.inputs
            entry.step(accepted[0])

    try:
        entry.state.discover(lambda: outputs.update(entry.step(entry.inputs)), again)
    except Error:
        raise
    except Exception as cause:
        swap(entry.model)  # names the layer, if the cause is its device or type
        raise Error(
            f"the model fails on the example ({type(cause).__name__}: {cause}). Pass a tuple of "
            "the arguments that you would call it with."
        ) from cause
    return outputs


@dataclass(frozen=True)
class _Capture:
    """A graph that agrees with the module."""

    translation: Translation
    sample: Tensors  # what was traced
    stepped: list[str]  # the free sizes that recurrent layers run along
    tolerance: float


def _capture(probe: ShapeProbe, sizes: Mapping[Axis, int], notes: list[str]) -> _Capture:
    """Trace, translate and check; again with an axis fixed, whenever one cannot stay free."""
    swapped = swap(probe.entry.model)
    take_traced_sequences(swapped)
    traced_entry = probe.entry.on(swapped)
    quantized = any(layer.is_quantized() for layer in layers(swapped).values())
    tolerance = verification.QUANTIZED_TOLERANCE if quantized else verification.FLOAT_TOLERANCE
    while True:
        sample, groups = probe.grow()
        grown = [axis for group in groups for axis in group]
        # Probing found no other size for these, so the trace decides whether they are free.
        undecided = {
            axis
            for axis in [*probe.leading, *probe.growing]
            if axis not in probe.fixed and axis not in grown and axis.size_in(sample) > 1
        }
        try:
            traced = trace(traced_entry, probe.example, sample, grown, undecided.union(grown))
            translation = translate(traced, swapped, list(sample))
            stepped = ports.add_ports(translation, traced, probe, groups)
            graph = translation.builder.graph
            engine = graph.build(simplify=True)
            verification.Verification(probe, traced, graph, engine, tolerance).run(sample)
        except Specialized as specialized:
            together = [
                axis for group in groups if {*group} & {*specialized.axes} for axis in group
            ]
            specialized.axes = [*together, *specialized.axes]
            _explain(specialized, probe, sizes, notes)
            probe.fixed.update(specialized.axes)
        except DependsOnData as stop:
            raise Error(
                f"{stop.location}: Python needs a value here that depends on the data, for a "
                "branch, a loop or a size, and a graph would freeze it. Use torch.where, or export "
                "one step with method= and keep the loop or the branch outside."
            ) from None
        except Untraceable as stop:
            if not undecided.difference(probe.growing):
                raise _untraceable(stop) from stop.__cause__
            probe.fixed.update(undecided.difference(probe.growing))
        else:
            return _Capture(translation, sample, stepped, tolerance)


def _explain(
    specialized: Specialized, probe: ShapeProbe, sizes: Mapping[Axis, int], notes: list[str]
) -> None:
    """Raise or warn, unless the user has said that the size is fixed."""
    axis = specialized.axes[0]
    if specialized.cause == "squeeze" or any(other in sizes for other in specialized.axes):
        return
    fixed = {axis, *sizes}
    shape = probe.example[axis.tensor].shape
    wanted = tuple(n if Axis(axis.tensor, i) in fixed else None for i, n in enumerate(shape))
    where, cure = f"axis {axis.number} of {axis.tensor}", f'shapes={{"{axis.tensor}": {wanted}}}'
    if specialized.cause == "python":
        raise Error(
            f"{specialized.location}: Python loops or branches here on the size of {where}, and a "
            "graph would freeze that. Export one step with method= and stream it, or fix that size "
            f"with {cure}."
        ) from None
    notes.append(
        f"{specialized.location}: this can be exported for one size only, so {where} is fixed at "
        f"{axis.size_in(probe.example)}. To accept that, pass {cure}."
    )


def _untraceable(stop: Untraceable) -> Error:
    cause = stop.__cause__
    summary = str(cause).strip().partition("\n")[0]
    return Error(
        f"{stop.location}: PyTorch cannot trace this ({type(cause).__name__}: {summary}). Fix the "
        "inputs' sizes with shapes=, or export the rest of the model with method=."
    )


def _notes_on_state(entry: EntryPoint, initial_state: object) -> Iterator[str]:
    layout, names = entry.state.layout, entry.state_names()
    given = initial_state if isinstance(initial_state, Mapping) else {}
    warm = [
        name for name, x in layout.states.items() if x.initial.any() and names[name] not in given
    ]
    if warm and not isinstance(initial_state, str):
        yield (
            f"{', '.join(warm)}: this state is not zero, perhaps after a warm-up call, and every "
            'stream will start from it. Pass initial_state="zeros", or "current" to keep it.'
        )
    if layout.python_values:
        yield (
            f"{', '.join(layout.python_values)}: Python changes this on each call, but the "
            "exported model keeps it as it is now. If it matters, keep it in a tensor, so that it "
            "is state."
        )
