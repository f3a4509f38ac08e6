"""Computes one call of a product function on the layers that stand for its weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gate8.errors import Error
from gate8.torch.private import assume_equal
from gate8.torch.weight_calls import equations
from gate8.torch.weight_calls.layout import Layout, Pairing, pair, rearrange, table_layout

if TYPE_CHECKING:
    from gate8.torch.weight_calls.layer import CallLayer
    from gate8.torch.weight_calls.tensors import Weight

FloatUse = Callable[["Weight"], Tensor]


@dataclass(eq=False)
class _Operand:
    term: str
    tensor: Any
    is_weight: bool = False


def serve(function: Any, args: Any, kwargs: dict[str, Any], in_float: FloatUse) -> Tensor | None:
    """The call's result, or None to leave it to PyTorch, which also reports bad arguments."""
    if kwargs.get("out") is not None:
        return None
    try:
        product = equations.READERS[function](*args, **kwargs)
        terms, output = product.terms()
    except (AttributeError, Error, IndexError, TypeError, ValueError):
        return None
    operands = [
        _Operand(term, tensor, _is_weight(tensor) and tensor.numel() > 1)
        for term, tensor in zip(terms, product.operands, strict=True)
    ]
    activations = [operand for operand in operands if not _is_weight(operand.tensor)]
    if not activations or not any(operand.is_weight for operand in operands):
        return None
    for operand in operands:
        if operand.is_weight:
            _pass_batch_on(operand, activations)

    served = False
    while best := _best_pair(operands, output, product.kind == "Einsum"):
        weight, partner, pairing = best
        weight.is_weight = False
        if layer := _layer_for(weight.tensor, pairing.layout, product.kind):
            partner.tensor = _multiply(layer, weight.tensor, partner, pairing, product.kind)
            partner.term = pairing.result
            operands.remove(weight)
            served = True
    for operand in operands:
        shape = tuple(operand.tensor.shape) if operand.is_weight else ()
        if shape and (layer := _layer_for(operand.tensor, table_layout(shape), product.kind)):
            rows = torch.arange(layer.layout.matrix_shape[0], device=operand.tensor.device)
            operand.tensor = layer.run_with(operand.tensor, rows).reshape(shape)
            served = True
    return _finish(product, operands, output, in_float) if served else None


def _is_weight(tensor: Tensor) -> bool:
    return type(tensor) is not Tensor and "origin" in vars(tensor)


def _layer_for(weight: "Weight", layout: Layout, kind: str) -> "CallLayer | None":
    return weight.origin.sources[0].host.layer_for(weight, layout, kind)


def _pass_batch_on(weight: _Operand, activations: list[_Operand]) -> None:
    """A weight that was repeated for each item of a batch is stored once, and broadcast."""
    origin = weight.tensor.origin
    if origin.compact is None:
        return
    shape = (origin.expansion() if origin.expansion else weight.tensor).shape
    expanded = {}
    for letter, size, compact in zip(weight.term, shape, origin.compact.shape, strict=True):
        if compact == 1 and not (isinstance(size, int) and size == 1):
            expanded[letter] = size
    holder = next((one for one in activations if expanded.keys() <= set(one.term)), None)
    if holder is not None:
        sizes = [expanded.get(letter, -1) for letter in holder.term]
        holder.tensor, weight.tensor = holder.tensor.expand(sizes), origin.compact


def _best_pair(
    operands: list[_Operand], output: str, broadcasts: bool
) -> tuple[_Operand, _Operand, Pairing] | None:
    """The weight and the activations that sum the most with each other, if any sum at all."""
    best, deepest = None, 0
    for weight in (operand for operand in operands if operand.is_weight):
        for partner in (operand for operand in operands if not _is_weight(operand.tensor)):
            others = [one.term for one in operands if one is not weight and one is not partner]
            kept = output + "".join(others)
            pairing = pair(weight.term, tuple(weight.tensor.shape), partner.term, kept, broadcasts)
            if pairing.summed and pairing.layout.matrix_shape[1] > deepest:
                best, deepest = (weight, partner, pairing), pairing.layout.matrix_shape[1]
    return best


def _multiply(
    layer: "CallLayer", weight: "Weight", partner: _Operand, pairing: Pairing, kind: str
) -> Tensor:
    layout = pairing.layout
    rows = rearrange(partner.tensor, partner.term, pairing.rows)
    free, found = rows.shape[: len(pairing.free)], rows.shape[len(pairing.free) :]
    wanted = layout.sizes(layout.groups + layout.summed)
    broadcasts = False
    for axis, (size, expected) in enumerate(zip(found, wanted, strict=True)):
        may_broadcast = kind == "Einsum" or axis < len(layout.groups)
        if may_broadcast and isinstance(size, int) and size == 1 != expected:
            broadcasts = True
        elif not (size == expected if isinstance(size, int) else assume_equal(size, expected)):
            raise layer.layer_error(
                f"a weight of shape {layout.shape} cannot be multiplied with an input of shape "
                f"{tuple(partner.tensor.shape)}. Pass one with size {expected} in place of {size}."
            )
    if broadcasts:
        rows = rows.expand(*free, *wanted)
    groups = [layout.group_count] if layout.groups else []
    if len(wanted) != len(groups) + 1:
        rows = rows.reshape(*free, *groups, math.prod(layout.sizes(layout.summed)))
    result = layer.run_with(weight, rows)
    if len(layout.groups) > 1 or len(layout.channels) != 1:
        result = result.reshape([*free, *layout.sizes(layout.groups + layout.channels)])
    return result


def _finish(
    product: equations.Product, operands: list[_Operand], output: str, in_float: FloatUse
) -> Tensor:
    """The float part: whatever products are left, and the addend."""
    tensors = [in_float(one.tensor) if _is_weight(one.tensor) else one.tensor for one in operands]
    if len(operands) == 1:
        result = rearrange(tensors[0], operands[0].term, output).contiguous()
    else:
        result = torch.einsum(f"{','.join(one.term for one in operands)}->{output}", *tensors)
    if product.alpha != 1:
        result = result * product.alpha
    addend: Any = product.addend
    if addend is None:
        return result
    addend = in_float(addend) if _is_weight(addend) else addend
    total: Tensor = result + (addend if product.beta == 1 else addend * product.beta)
    return total
