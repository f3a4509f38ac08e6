"""How a layer holds its graph's constants, which is also the format of its `state_dict`.

A weight `w` that is float keeps its name. One that is quantized becomes:

- `w_integers`: int8 or int16 in the operator's layout, or flat uint8 with two values to a byte;
- `w_scale`: one for each output channel;
- `w_quantizer`, if the scheme is static: the scale and zero point of the activations;
- `w_balance`, if any: what multiplies the activations first.

Biases keep their names, and `activation_bits` has an entry for each node. If a subclass has taken
one of these names, all have "gate8_" in them: `w_gate8_scale`, `gate8_activation_bits`.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gate8.errors import Error
from gate8.graph import Constant, Graph, Int4, Node, Slot, operators
from gate8.options import FLOAT, Precision
from gate8.torch import dequantized
from gate8.torch.abstract_layer import AbstractLayer
from gate8.torch.internals import eager

_BITS = {torch.uint8: 4, torch.int8: 8, torch.int16: 16}
_SUFFIXES = {
    Slot.WEIGHT: "integers",
    Slot.SCALE: "scale",
    Slot.BIAS: "bias",  # only where the float layer has none
    Slot.QUANTIZER: "quantizer",
    Slot.BALANCE: "balance",
}
_BUFFER_SUFFIXES = _SUFFIXES[Slot.QUANTIZER], _SUFFIXES[Slot.BALANCE]  # of those that are float


def name_of(layer: AbstractLayer, weight: str, slot: Slot) -> str:
    """The name of one of a quantized weight's tensors."""
    return f"{weight}_{layer.stored_mark}{_SUFFIXES[slot]}"


def bits_name(layer: AbstractLayer) -> str:
    """The name of the tensor that holds the bits of each node's activations."""
    return f"{layer.stored_mark}activation_bits"


def avoid_taken_names(layer: AbstractLayer) -> None:
    """For a layer that is still float, whose class may have a `weight_scale` of its own."""
    ours = [name_of(layer, weight, slot) for weight in layer.weight_shapes for slot in Slot]
    if any(hasattr(layer, name) for name in (*ours, bits_name(layer))):
        layer.stored_mark = "gate8_"


def tensor_names(template: Graph) -> list[str]:
    """The tensors of the float layer that its template refers to."""
    others = {"", *template.constants, *(port.value for port in template.inputs)}
    others.update(name for node in template.nodes for name in node.outputs)
    return [name for node in template.nodes for name in node.inputs if name not in others]


def is_quantized(layer: AbstractLayer, weight: str) -> bool:
    return name_of(layer, weight, Slot.WEIGHT) in eager.own_buffers(layer)


def has_integers(layer: AbstractLayer) -> bool:
    """Whether any of the layer's weights is quantized."""
    return any(is_quantized(layer, weight) for weight in layer.weight_shapes)


def weight_bits(layer: AbstractLayer, weight: str) -> int:
    """Of a quantized weight."""
    return _BITS[layer.own_tensor(name_of(layer, weight, Slot.WEIGHT)).dtype]


def describe(layer: AbstractLayer) -> str:
    """The layer's precision in a few words, such as "static int8"."""
    buffers = eager.own_buffers(layer)
    stored = [buffers.get(name_of(layer, weight, Slot.WEIGHT)) for weight in layer.weight_shapes]
    types = {f"int{_BITS[integers.dtype]}" for integers in stored if integers is not None}
    is_static = any(
        name_of(layer, weight, Slot.QUANTIZER) in buffers for weight in layer.weight_shapes
    )
    scheme = "static " if is_static else ""
    return f"{scheme}{'/'.join(sorted(types))}" if types else "float"


def dequantize(layer: AbstractLayer, weight: str) -> Tensor:
    """`stored_values` for the user, who is warned that a write to them is lost."""
    if torch.compiler.is_compiling() or eager.is_capturing():
        return stored_values(layer, weight)
    with torch.inference_mode(False):
        return dequantized.warn_on_write(stored_values(layer, weight), layer.layer_name, weight)


def stored_values(layer: AbstractLayer, weight: str) -> Tensor:
    """The floats that a quantized weight stands for, laid out as PyTorch's."""
    integers = layer.own_tensor(name_of(layer, weight, Slot.WEIGHT))
    scale = layer.own_tensor(name_of(layer, weight, Slot.SCALE)).detach()
    return balanced(layer, weight, to_floats(integers, scale, stored_shape(layer, weight)))


def balanced(layer: AbstractLayer, weight: str, stored: Tensor) -> Tensor:
    """From a weight's integers times their scales to the weight, as PyTorch has it."""
    balance = _balance(layer, weight)
    return layer.from_stored_layout(stored if balance is None else stored * balance).contiguous()


def unbalanced(layer: AbstractLayer, weight: str, values: Tensor) -> Tensor:
    """The inverse of `balanced`."""
    stored, balance = layer.to_stored_layout(values), _balance(layer, weight)
    return stored if balance is None else stored / balance


def _balance(layer: AbstractLayer, weight: str) -> Tensor | None:
    balance = eager.own_buffers(layer).get(name_of(layer, weight, Slot.BALANCE))
    row = stored_shape(layer, weight)[1:]
    return None if balance is None else balance.view(row if len(balance) == math.prod(row) else -1)


def to_floats(integers: Tensor, scale: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Stored integers times the scale of their channel."""
    if integers.dtype == torch.uint8:
        halves = torch.stack([integers << 4, integers], 1).view(torch.int8) >> 4
        integers = halves.flatten()[: math.prod(shape)].view(shape)
    return integers * scale.view(-1, *[1] * (len(shape) - 1))


def to_tensor(constant: Constant) -> Tensor:
    """Shares the constant's memory."""
    return torch.from_numpy(constant.data if isinstance(constant, Int4) else constant)


def read_graph(layer: AbstractLayer) -> Graph:
    """The layer's template, filled in from the tensors that it holds."""
    require_values(layer)
    return _assemble(layer, _stored_tensors(layer))


def is_empty(layer: AbstractLayer) -> bool:
    """Whether the layer was made on the meta device, and has not loaded a checkpoint since."""
    with eager.plain_tensors():
        return any(tensor.is_meta for tensor in _stored_tensors(layer).values())


def require_values(layer: AbstractLayer) -> None:
    for weight in layer.weight_shapes:
        assigned = vars(layer).get(weight, eager.own_parameters(layer).get(weight))
        if assigned is not None and eager.is_traced(assigned):
            raise varying_weight(layer, weight)
    if is_empty(layer):
        raise Error(
            f"{layer.layer_name} is on meta, and has no values yet. Load its weights first, with "
            "load_state_dict(checkpoint, assign=True)."
        )


def varying_weight(layer: AbstractLayer, weight: str) -> Error:
    return layer.layer_error(
        f"the model sets {weight} to other values from call to call, and an exported layer has "
        "fixed weights. Compute that product with torch.matmul, or set the weight once."
    )


def await_checkpoint(layer: AbstractLayer, precision: Precision) -> None:
    """Give an empty layer the tensors of a quantized one, still without values."""
    tensors = _stored_tensors(layer)
    for weight in layer.weight_shapes if precision != FLOAT else ():
        shape = stored_shape(layer, weight)
        dtype = {4: torch.uint8, 8: torch.int8, 16: torch.int16}[precision.weights]
        stored = ((math.prod(shape) + 1) // 2,) if precision.weights == 4 else shape
        del tensors[weight]
        tensors[name_of(layer, weight, Slot.WEIGHT)] = torch.empty(
            stored, dtype=dtype, device="meta"
        )
        tensors[name_of(layer, weight, Slot.SCALE)] = torch.empty(shape[0], device="meta")
    bits = [precision.activations] * len(layer.layer_reasons)
    tensors[bits_name(layer)] = torch.tensor(bits, dtype=torch.uint8, device="cpu")
    _store(layer, tensors)


def fill_template(
    layer: AbstractLayer, constants: Mapping[str, Constant], activations: Sequence[int] | None
) -> Graph:
    """The layer's template with these constants, and these bits for each node's activations."""
    graph = layer.graph_template()
    for position, node in enumerate(graph.nodes):
        node.name = layer.layer_name
        for _, _, index, name in list(_slots(layer, node)):
            if name in constants:
                node.inputs += [""] * (index + 1 - len(node.inputs))
                node.inputs[index] = name
        if activations and layer.weight_shapes:
            node.attributes["activations"] = activations[position]
        if layer.layer_reasons[position]:
            node.attributes["reason"] = layer.layer_reasons[position]
        graph.constants |= {name: constants[name] for name in node.inputs if name in constants}
    return graph


def write_graph(layer: AbstractLayer, graph: Graph) -> None:
    """Make the layer hold the constants of `graph`, whose nodes are those of its template."""
    tensors: dict[str, Tensor] = {}
    for blank, node in zip(layer.graph_template().nodes, graph.nodes, strict=True):
        for weight, slot, index, name in _slots(layer, blank):
            if node.input(index):
                tensor = to_tensor(graph.constants[node.input(index)])
                if slot == Slot.WEIGHT and tensor.is_floating_point():
                    tensors[weight] = layer.from_stored_layout(tensor)
                else:
                    tensors[name] = tensor
    if layer.weight_shapes:
        bits = [node.ints("activations", [8])[0] for node in graph.nodes]
        tensors[bits_name(layer)] = torch.tensor(bits, dtype=torch.uint8, device="cpu")
        _store(layer, tensors)
    layer.layer_reasons = [str(node.attributes.get("reason", "")) for node in graph.nodes]


def follow_checkpoint(layer: AbstractLayer, checkpoint: Mapping[str, Any], prefix: str) -> None:
    """Take on the scheme and bits of a checkpoint, or raise and leave the layer as it was."""
    held = _stored_tensors(layer)
    if bits_name(layer) not in held:
        return
    saved = {name: checkpoint[prefix + name] for name in keys(layer) if prefix + name in checkpoint}
    if bits_name(layer) not in saved:
        if any(weight in saved for weight in layer.weight_shapes):
            raise layer.layer_error(
                "this checkpoint is of a float or QAT model. Load it into one, and then call "
                "gate8.quantize or gate8.convert."
            )
        return
    try:
        _check_checkpoint(layer, saved)
        _assemble(layer, saved).build()
    except Error as error:
        cause = layer.located(error)
        raise Error(f"{cause}. Load a checkpoint that was saved from this model.") from None
    if _precision(layer, saved) != _precision(layer, held):
        layer.layer_reasons = ["as the checkpoint has it" if _is_float(layer, saved) else ""] * len(
            layer.layer_reasons
        )
    _store(layer, saved)


def _is_float(layer: AbstractLayer, tensors: Mapping[str, Tensor]) -> bool:
    return any(weight in tensors for weight in layer.weight_shapes)


def _precision(layer: AbstractLayer, tensors: Mapping[str, Tensor]) -> object:
    dtypes = {name: tensor.dtype for name, tensor in tensors.items()}
    return dtypes, tensors[bits_name(layer)].tolist()


def _check_checkpoint(layer: AbstractLayer, saved: Mapping[str, Any]) -> None:
    """What the C core cannot know: that the tensors are those of this very layer."""
    nodes = layer.graph_template().nodes
    allowed: dict[str, list[tuple[torch.dtype, tuple[int, ...]]]] = {
        bits_name(layer): [(torch.uint8, (len(nodes),))]
    }
    for weight, shape in layer.weight_shapes.items():
        integers, stored = name_of(layer, weight, Slot.WEIGHT), stored_shape(layer, weight)
        packed = ((math.prod(shape) + 1) // 2,)
        allowed[weight] = [(torch.float32, shape)]
        allowed[integers] = [(torch.int8, stored), (torch.int16, stored), (torch.uint8, packed)]
        if (weight in saved) == (integers in saved):
            raise Error(f"the checkpoint must hold either {weight} or {integers}")
    for name in (name for node in nodes for name in node.inputs if name in keys(layer)):
        if name not in saved and name not in layer.weight_shapes:
            raise Error(f"the checkpoint lacks {name}")
    for name, tensor in saved.items():
        if not isinstance(tensor, Tensor):
            raise Error(f"the checkpoint's {name} is not a tensor")
        found = tensor.dtype, tuple(tensor.shape)
        if found not in allowed.get(name, [(torch.float32, found[1])]):
            raise Error(f"the checkpoint's {name}, {found[0]} of shape {found[1]}, does not fit")


def _slots(layer: AbstractLayer, node: Node) -> Iterator[tuple[str, Slot, int, str]]:
    """For each slot of a template's node: the weight, the slot, its input and its tensor's name."""
    first = operators()[node.op].first_product
    for product, slots in node.products():
        weight = slots[Slot.WEIGHT]
        for slot in Slot:
            name = slots[slot] if slot == Slot.BIAS else ""
            yield (
                weight,
                slot,
                first + product * len(Slot) + slot,
                name or name_of(layer, weight, slot),
            )


def keys(layer: AbstractLayer) -> list[str]:
    """The names of all tensors whose presence or contents depend on the layer's precision."""
    names = [name for node in layer.graph_template().nodes for *_, name in _slots(layer, node)]
    return [*layer.weight_shapes, *names, bits_name(layer)]


def _stored_tensors(layer: AbstractLayer) -> dict[str, Tensor]:
    own = {**eager.own_parameters(layer), **eager.own_buffers(layer)}
    names = [name for name in tensor_names(layer.graph_template()) if not is_quantized(layer, name)]
    names += [name for name in keys(layer) if own.get(name) is not None]
    return {name: layer.own_tensor(name) for name in dict.fromkeys(names)}


def stored_shape(layer: AbstractLayer, weight: str) -> tuple[int, ...]:
    if not (shape := layer.weight_shapes[weight])[2:]:
        return shape
    return tuple(layer.to_stored_layout(torch.empty(shape, device="meta")).shape)


def _assemble(layer: AbstractLayer, tensors: Mapping[str, Tensor]) -> Graph:
    shapes = {name_of(layer, w, Slot.WEIGHT): stored_shape(layer, w) for w in layer.weight_shapes}
    constants: dict[str, Constant] = {}
    with eager.plain_tensors():
        for name, tensor in tensors.items():
            if name in layer.weight_shapes:
                tensor = layer.to_stored_layout(tensor.detach())
            array = tensor.contiguous().numpy(force=True)
            is_packed = name in shapes and tensor.dtype == torch.uint8
            constants[name] = Int4(array, shapes[name]) if is_packed else array
    bits = tensors[bits_name(layer)].tolist() if bits_name(layer) in tensors else None
    return fill_template(layer, constants, bits)


@torch.inference_mode(False)
def _store(layer: AbstractLayer, tensors: Mapping[str, Tensor]) -> None:
    """Replace the tensors that `keys` names by copies of these.

    Scales are parameters, so that `next(model.parameters())` is still a float tensor, and
    `requires_grad_` still says whether the layer's outputs take part in a backward pass.
    """
    parameters, buffers = eager.own_parameters(layer), eager.own_buffers(layer)
    before = {name: {**parameters, **buffers}.get(name) for name in keys(layer)}
    trainable = any(tensor is not None and tensor.requires_grad for tensor in before.values())
    shared = [tensor for other in layer.tied_layers for tensor in _stored_tensors(other).values()]
    weights = {name_of(layer, w, s) for w in layer.weight_shapes for s in (Slot.WEIGHT, Slot.SCALE)}
    weights.update(layer.weight_shapes)
    for name in layer.weight_shapes:  # the model's code may have set it as a plain attribute
        vars(layer).pop(name, None)
    for name, old in before.items():
        if old is not None:
            (parameters if name in parameters else buffers).pop(name)
        if name not in tensors:
            continue
        new = tensors[name].detach()
        new = new if new.is_meta else new.cpu()
        is_buffer = not new.is_floating_point() or name.endswith(_BUFFER_SUFFIXES)
        candidates = [old, *shared] if name in weights else [old]
        kept = next((t for t in candidates if _same(t, new, is_buffer)), None)
        if kept is None:
            kept = new.clone(memory_format=torch.contiguous_format)
        if is_buffer:
            buffers[name] = kept
        else:
            is_new = not isinstance(kept, nn.Parameter)
            parameters[name] = nn.Parameter(kept, trainable) if is_new else kept  # type: ignore[assignment]


def _same(held: Tensor | None, new: Tensor, is_buffer: bool) -> bool:
    if held is None or isinstance(held, nn.Parameter) == is_buffer or held.dtype != new.dtype:
        return False
    if held.device != new.device:
        return False
    return held.shape == new.shape if new.is_meta else torch.equal(held, new)
