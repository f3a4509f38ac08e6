"""Computes one call of a product function on the layers that stand for its weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gate8.errors import Error
from gate8.torch.internals.eager import assume_equal, is_capturing
from gate8.torch.weight_calls import equations
from gate8.torch.weight_calls.call_layer import CallLayer
from gate8.torch.weight_calls.layout import Layout, Pairing, pair, rearrange, table_layout
from gate8.torch.weight_calls.origins import Tracked

FloatUse = Callable[[Tracked], Tensor]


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
    result = _as_before(product, terms, output)
    if result is None:
        result = _contract(product, terms, output, in_float)
    if result is None:
        return None
    if product.alpha != 1:
        result = result * product.alpha
    addend: Any = product.addend
    if addend is None:
        return result
    addend = in_float(addend) if _is_weight(addend) else addend
    total: Tensor = result + (addend if product.beta == 1 else addend * product.beta)
    return total


def _as_before(
    product: equations.Contraction, terms: tuple[str, ...], output: str
) -> Tensor | None:
    """A product of two operands takes the route that its weight remembers, if there is one."""
    if len(terms) != 2:
        return None
    at = _is_weight(product.operands[1])
    weight: Any = product.operands[at]
    partner = product.operands[1 - at]
    if not _is_weight(weight) or _is_weight(partner):
        return None
    route = weight.origin.memo.get((product.kind, terms[at], terms[1 - at], output))
    if route is None or not route[0].takes_calls():
        return None
    layer, pairing = route
    result = _multiply(layer, weight, _Operand(terms[1 - at], partner), pairing, product.kind)
    return rearrange(result, pairing.result, output).contiguous()


def _contract(
    product: equations.Contraction, terms: tuple[str, ...], output: str, in_float: FloatUse
) -> Tensor | None:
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
            if len(terms) == 2:
                route = product.kind, weight.term, partner.term, output
                weight.tensor.origin.memo[route] = layer, pairing
            partner.tensor = _multiply(layer, weight.tensor, partner, pairing, product.kind)
            partner.term = pairing.result
            operands.remove(weight)
            served = True
    for operand in operands:
        shape = tuple(operand.tensor.shape) if operand.is_weight else ()
        if shape and (layer := _layer_for(operand.tensor, table_layout(shape), product.kind)):
            rows = torch.arange(layer.layout.matrix_shape[0], device=operand.tensor.device)
            operand.tensor = layer.run_with(rows, _if_noisy(operand.tensor)).reshape(shape)
            served = True
    if not served:
        return None
    tensors = [in_float(one.tensor) if _is_weight(one.tensor) else one.tensor for one in operands]
    if len(operands) == 1:
        return rearrange(tensors[0], operands[0].term, output).contiguous()
    return torch.einsum(f"{','.join(one.term for one in operands)}->{output}", *tensors)


def _is_weight(tensor: Tensor) -> bool:
    return type(tensor) is not Tensor and "origin" in vars(tensor)


def _if_noisy(weight: Tracked) -> Tensor | None:
    """The weight, if it went through dropout: then its recipe does not give its values."""
    return weight if weight.origin.noisy else None


def _layer_for(weight: Tracked, layout: Layout, kind: str) -> CallLayer | None:
    return weight.origin.sources[0].layer_for(weight, layout, kind)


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
    layer: CallLayer, weight: Tracked, partner: _Operand, pairing: Pairing, kind: str
) -> Tensor:
    layout = pairing.layout
    rows = rearrange(partner.tensor, partner.term, pairing.rows)
    shape, wanted = rows.shape, layout.shared_sizes
    free = shape[: len(pairing.free)]
    if is_capturing() or shape[len(free) :] != wanted:
        may_broadcast = len(wanted) if kind == "Einsum" else len(layout.groups)
        if _check_sizes(layer, partner.tensor, shape[len(free) :], may_broadcast):
            rows = rows.expand(*free, *wanted)
    if len(layout.groups) > 1 or len(layout.summed) > 1:
        groups = [layout.group_count] if layout.groups else []
        rows = rows.reshape(*free, *groups, layout.matrix_shape[1])
    result = layer.run_with(rows, _if_noisy(weight))
    if len(layout.groups) > 1 or len(layout.channels) != 1:
        result = result.reshape([*free, *layout.sizes(layout.groups + layout.channels)])
    return result


def _check_sizes(layer: CallLayer, partner: Tensor, sizes: Any, may_broadcast: int) -> bool:
    """Whether any of the sizes that the partner shares with the weight must be broadcast."""
    broadcasts = False
    for axis, (size, expected) in enumerate(zip(sizes, layer.layout.shared_sizes, strict=True)):
        if axis < may_broadcast and isinstance(size, int) and size == 1 != expected:
            broadcasts = True
        elif not (size == expected if isinstance(size, int) else assume_equal(size, expected)):
            raise layer.layer_error(
                f"a weight of shape {layer.layout.shape} cannot be multiplied with an input of "
                f"shape {tuple(partner.shape)}. Pass one with size {expected} in place of {size}."
            )
    return broadcasts
