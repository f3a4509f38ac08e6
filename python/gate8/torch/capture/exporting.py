"""`gate8.export`: its options, the order of its steps, and what it tells the user."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Literal

import torch
from torch import nn

from gate8.display.progress import Progress
from gate8.errors import Error, warn, warnings_at_the_end
from gate8.model import Model
from gate8.torch.capture import ports
from gate8.torch.capture.capturing import capture
from gate8.torch.capture.entry_point import EntryPoint, Method, Tensors, method_in
from gate8.torch.capture.isolation import original_protected, plain_evaluation, private_copy
from gate8.torch.capture.shape_probing import ShapeProbe, Shapes, randomized, read_shapes
from gate8.torch.capture.streaming import make_streaming
from gate8.torch.recording import sample_rate_of
from gate8.torch.swap import swap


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
        carry: Make a model of whole clips one that is fed a chunk at a time. Hidden states and
            past frames become state, and a model that looks ahead gets a delay.
    """
    if not isinstance(model, nn.Module):
        raise Error(f"gate8.export takes a torch.nn.Module, not {type(model).__name__}")
    if isinstance(model, torch.jit.ScriptModule):
        raise Error("gate8.export cannot look inside TorchScript. Pass the nn.Module.")
    if not isinstance(initial_state, Mapping | None) and (
        not isinstance(initial_state, str) or initial_state not in ("zeros", "current")
    ):
        raise Error('initial_state= takes "zeros", "current", or a dict of arrays by name')
    with warnings_at_the_end(), Progress("Finding the state") as progress:
        with plain_evaluation(), original_protected(model, method):
            entry = EntryPoint.of(private_copy(model), method_in(model, method), example_inputs)
            outputs = _discover_state(entry)
            names = ports.read_output_names(output_names, outputs)
            pairs = ports.read_pairs(state, entry.inputs, outputs, names)
            probe, sizes = ShapeProbe(entry, pairs, outputs), read_shapes(shapes, entry.inputs)
            if carry:  # it fixes sizes last, and a chunk may be too short for the module itself
                with suppress(Error):
                    probe.fix(sizes)
                probe.fixed.clear()
            else:
                probe.fix(sizes)
            captured = capture(probe, sizes, not carry, progress)
        progress.advance("Building the model")
        g = captured.translation.builder
        ports.pair_state(g, pairs)
        if initial_state == "zeros":
            ports.clear_state(g)
        batch = g.graph.build(simplify=True).batch()
        ports.name_outputs(g.graph, names)
        likely_time = make_streaming(captured.translation, sizes) if carry else captured.stepped
        ports.name_axes(g, batch, likely_time)
        if isinstance(initial_state, Mapping):
            ports.give_initial_state(g, initial_state)
        for note in _notes_on_state(entry, initial_state):
            warn(note)
        if rate := sample_rate_of(model):
            g.graph.metadata["sample_rate"] = str(rate)
        return Model(g.graph.build(simplify=not carry))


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
