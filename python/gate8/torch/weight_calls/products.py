"""Computes one call of a product function on the layers that stand for its weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from gate8.errors import Error
from gate8.torch.deferred import WeightLike, resolved
from gate8.torch.internals.eager import assume_equal, is_capturing, is_jit_tracing
from gate8.torch.weight_calls import equations
from gate8.torch.weight_calls.call_layer import CallLayer
from gate8.torch.weight_calls.layout import Layout, Pairing, pair, rearrange, table_layout
from gate8.torch.weight_calls.origins import Repeat, Tracked, call_key


@dataclass(eq=False)
class _Operand:
    term: str
    tensor: Any
    is_weight: bool = False


@dataclass(frozen=True)
class Route:
    """How a product of one weight and one partner was served, for the next call like it."""

    layer: CallLayer
    pairing: Pairing
    product: equations.Contraction  # without its tensors
    weight_at: int  # among the arguments
    partner_at: int
    addend_at: int | None
    partner_term: str
    output: str
    order: str  # of the result's axes in memory
    is_direct: bool  # the layer takes the partner, and gives the result, as they are

    def __call__(self, _function: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
        """The call's result; None if the layer no longer serves it."""
        arguments = (*args, *kwargs.values()) if kwargs else args
        partner, outputs = arguments[self.partner_at], None
        executor = self.layer.layer_executor if self.is_direct else None
        if executor and not (executor.is_float or is_grad_enabled() or is_jit_tracing()):
            outputs = executor.fast_path((partner,))
        if outputs:
            result = outputs[0]
        elif self.layer.takes_calls():
            weight, operand = arguments[self.weight_at], _Operand(self.partner_term, partner)
            result = _multiply(self.layer, weight, operand, self.pairing, self.product.kind)
            result = _arranged(result, self.pairing.result, self.output, self.order)
        else:
            return None
        if self.addend_at is None:
            return result if self.product.alpha == 1 else result * self.product.alpha
        return _finished(result, self.product, arguments[self.addend_at])


@dataclass(frozen=True)
class TableRoute:
    """The same for a product that sums nothing, whose one weight is read from a table."""

    layer: CallLayer
    weight_at: int

    def __call__(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not self.layer.takes_calls():
            return None
        weight = _read_table(self.layer, args[self.weight_at])
        return function(*args[: self.weight_at], weight, *args[self.weight_at + 1 :])


def serve(function: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
    """The call's result, or None to leave it to PyTorch, which also reports bad arguments."""
    if kwargs.get("out") is not None:
        return None
    try:
        product = equations.READERS[function](*args, **kwargs)
        terms, output = product.terms()
    except (AttributeError, Error, IndexError, TypeError, ValueError):
        return None
    arguments = (*args, *kwargs.values())
    first, key = (None, None) if is_capturing() else call_key(function, args, kwargs)

    tracked = [at for at, one in enumerate(arguments) if isinstance(one, Tracked)]

    def remember(
        layer: CallLayer, weight: _Operand, partner: _Operand | None, pairing: Pairing | None
    ) -> None:
        route: Repeat | None = None
        if partner and pairing:
            route = _route(layer, pairing, product, arguments, weight, partner)
        elif len(tracked) == 1 and not kwargs and args[tracked[0]] is weight.tensor:
            route = TableRoute(layer, tracked[0])
        if first is not None and route is not None:
            first.remember(key, route)
            is_direct = isinstance(route, Route) and route.is_direct
            if is_direct and len(arguments) == len(args) == 2 and args[1] is weight.tensor:
                first.direct[function, args[0].dim()] = layer

    result = _contract(product, terms, output, remember)
    return None if result is None else _finished(result, product, product.addend)


def _route(
    layer: CallLayer,
    pairing: Pairing,
    product: equations.Contraction,
    arguments: Sequence[Any],
    weight: _Operand,
    partner: _Operand,
) -> Route | None:
    """None unless each tensor is one of the arguments, and the call has no other."""
    tensors = [weight.tensor, partner.tensor, *([] if product.addend is None else [product.addend])]
    places = [[at for at, one in enumerate(arguments) if one is tensor] for tensor in tensors]
    if len(product.operands) != 2 or any(len(found) != 1 for found in places):
        return None
    if sum(isinstance(one, Tensor) for one in arguments) != len(tensors):
        return None
    terms, output = product.terms()
    layout, order = pairing.layout, _memory_order(product.kind, terms, output)
    is_as_given = (pairing.rows, pairing.result, order) == (partner.term, output, output)
    is_matrix = not layout.groups and len(layout.summed) == len(layout.channels) == 1
    is_direct = is_as_given and is_matrix and not weight.tensor.origin.noisy
    return Route(
        layer,
        pairing,
        product._replace(operands=(), addend=None),
        places[0][0],
        places[1][0],
        None if product.addend is None else places[2][0],
        partner.term,
        output,
        order,
        is_direct,
    )


def _finished(result: Tensor, product: equations.Contraction, addend: Tensor | None) -> Tensor:
    if product.alpha != 1:
        result = result * product.alpha
    if addend is None:
        return result
    addend = addend.as_operand() if isinstance(addend, WeightLike) else addend
    return result + (addend if product.beta == 1 else addend * product.beta)


def _in_float(tensor: Tensor) -> Tensor:
    return tensor.as_operand() if isinstance(tensor, WeightLike) else tensor


def _memory_order(kind: str, terms: Sequence[str], output: str) -> str:
    """How PyTorch lays the result out: an einsum's is that of a batch of matrix products."""
    if kind != "Einsum" or len(terms) != 2 or is_capturing():
        return output
    first, second = terms
    return "".join(sorted(output, key=lambda one: (one not in first, one not in second)))


def _arranged(result: Tensor, term: str, output: str, order: str) -> Tensor:
    """The result with the axes of `output`, which lie in memory in `order`."""
    return rearrange(rearrange(result, term, order).contiguous(), order, output)


def _contract(
    product: equations.Contraction,
    terms: tuple[str, ...],
    output: str,
    remember: Callable[[CallLayer, _Operand, _Operand | None, Pairing | None], None],
) -> Tensor | None:
    operands = [
        _Operand(term, tensor, _is_weight(tensor) and _is_worth_a_layer(tensor))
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
            remember(layer, weight, partner, pairing)
            partner.tensor = _multiply(layer, weight.tensor, partner, pairing, product.kind)
            partner.term = pairing.result
            operands.remove(weight)
            served = True
    for operand in operands:
        shape = tuple(operand.tensor.shape) if operand.is_weight else ()
        if shape and (layer := _layer_for(operand.tensor, table_layout(shape), product.kind)):
            remember(layer, operand, None, None)
            operand.tensor = _read_table(layer, operand.tensor)
            served = True
    if not served:
        return None
    tensors = [_in_float(one.tensor) for one in operands]
    if len(operands) == 1:
        return _arranged(
            tensors[0], operands[0].term, output, _memory_order(product.kind, terms, output)
        )
    return torch.einsum(f"{','.join(one.term for one in operands)}->{output}", *tensors)


def _read_table(layer: CallLayer, weight: Tracked) -> Tensor:
    return layer.read_table(_if_noisy(weight))


def _is_weight(tensor: Tensor) -> bool:
    return isinstance(tensor, Tracked)


def _is_worth_a_layer(weight: Any) -> bool:
    return weight.numel() > 1 and any(source.is_weight for source in weight.origin.sources)


def _if_noisy(weight: Tracked) -> Tensor | None:
    """The weight, if it went through dropout: then its recipe does not give its values."""
    return resolved(weight) if weight.origin.noisy else None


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
