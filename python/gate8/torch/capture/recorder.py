"""Gets each ATen operator that the model calls, runs it on the sample, and adds it to a program.

A call on constants alone is only run. Any other gives a `TracedTensor`, whose sizes are formulas.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from gate8.errors import Error
from gate8.torch import custom_ops, execution
from gate8.torch.capture import formulas, layer_shapes  # noqa: F401 (it enters its rules)
from gate8.torch.capture.aten.table import translator_of
from gate8.torch.capture.formulas import Formula, Size, Symbol, apply, value_of
from gate8.torch.capture.free_sizes import Cause, FreeSizes, TraceStopped
from gate8.torch.capture.masked_updates import MaskedUpdates
from gate8.torch.capture.program import Program, Slot, TensorType, View, flatten, map_items
from gate8.torch.capture.rewrites import REWRITES
from gate8.torch.capture.shape_guessing import guess_shapes
from gate8.torch.capture.shape_probing import Axis
from gate8.torch.capture.shape_rules import RULES, RuleContext, elementwise
from gate8.torch.internals import eager, tracer
from gate8.torch.internals.capture_flag import capturing
from gate8.torch.internals.size_node import SYMBOLIC, expression_of, symbolic
from gate8.torch.internals.tracer import Operator

aten = torch.ops.aten

_CONVOLUTIONS = ("conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d", "convolution")

Shapes = list[list[Size | None]]  # of each result; None where only the result itself can tell


class TracedTensor(tracer.ShapeOnlyTensor):
    """What the model's code holds in place of a tensor that depends on the inputs."""

    slot: Slot

    @classmethod
    def call_outside_modes(cls, operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        """One that outlives its trace, in a cache say, acts as its value at the sample."""
        return operator(*map_items(args, _real), **map_items(kwargs, _real))


def _real(item: Any) -> Any:
    if isinstance(item, TracedTensor):
        return item.slot.real
    return value_of(expression_of(item)) if isinstance(item, SYMBOLIC) else item


def _lookup(table: Mapping[str, Any], operator: Operator) -> Any:
    name, overload = tracer.names_of(operator)
    return table.get(f"{name}.{overload}") or table.get(name)


def _by_name(operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument in order, defaults included."""
    defaults = tracer.parameters_of(operator)
    return defaults | dict(zip(defaults, args, strict=False)) | dict(kwargs)


def _run_layer(key: str, inputs: Sequence[Tensor | None]) -> list[Tensor]:
    with capturing(False):
        return list(custom_ops.layer_of(key).run_untraced(inputs))


# A traced tensor passes for contiguous, and its value may not be.
_RUN_AS: dict[Operator, Callable[..., Any]] = {
    aten.view.default: aten.reshape.default,
    aten.view_as.default: aten.reshape_as.default,
    aten._unsafe_view.default: aten.reshape.default,
    aten.view_as_complex.default: lambda x: torch.view_as_complex(_dense_pairs(x)),
    torch.ops.gate8.layer.default: _run_layer,
}


def _dense_pairs(x: Tensor) -> Tensor:
    fits = x.stride(-1) == 1 and not any(n % 2 for n in (*x.stride()[:-1], x.storage_offset()))
    return x if fits else x.clone(memory_format=torch.contiguous_format)


def _run(operator: Operator, args: Any, kwargs: Any) -> Any:
    with tracer.real_arithmetic():
        run: Any = _RUN_AS.get(operator, operator)
        results = run(*map_items(args, _real), **map_items(kwargs, _real))
        return results.zero_() if "empty" in tracer.names_of(operator)[0] else results


class Recorder(tracer.OperatorMode):
    """The recorder of one trace."""

    def __init__(
        self, sizes: FreeSizes, origins: Mapping[int, str], example: Mapping[str, Tensor]
    ) -> None:
        """`origins` names the model's parameters and buffers, by their storage."""
        super().__init__()
        self.sizes, self.program = sizes, Program(sizes.locate)
        self._origins, self._example = origins, example
        self._plain: dict[int, tuple[Tensor, Slot]] = {}  # of tensors that are not traced, by id
        self._masked = MaskedUpdates(self._node_of)
        self._special: dict[str, Callable[..., Any]] = {
            "_local_scalar_dense": self.read_number,
            "allclose": lambda *args, **kwargs: bool(torch.isclose(*args, **kwargs).all()),
            "equal": lambda a, b: a.shape == b.shape and bool((a == b).all()),
            "is_nonzero": lambda x: bool(self.read_number(x)),
            "item": self.read_number,
            "squeeze": self._squeeze,
        }

    def traced(self, slot: Slot) -> TracedTensor:
        """A new tensor for a slot."""
        shape = slot.type.shape
        strides = [formulas.product(shape[axis + 1 :]) for axis in range(len(shape))]
        with self.sizes.asked_by(Cause.BOOKKEEPING):
            sizes, steps = ([symbolic(self.sizes, x) for x in xs] for xs in (shape, strides))
            tensor = TracedTensor.of_shape(sizes, steps, slot.type.dtype)
        tensor.slot = slot
        return tensor

    def slot_of(self, tensor: Tensor) -> Slot:
        if isinstance(tensor, TracedTensor):
            slot = tensor.slot
            if slot.node is not None and slot.node.graph is not self.program.graph:
                raise Error(
                    "the model keeps this tensor from an earlier call, outside its own attributes. "
                    "Keep it in an attribute, so that it is state."
                )
        elif id(tensor) in self._plain:
            slot = self._plain[id(tensor)][1]
        else:
            slot = self._add_constant(tensor, self._origins.get(tracer.storage_of(tensor), ""))
        self.program.require_own_memory(slot)
        return slot

    def is_constant(self, tensor: Tensor) -> bool:
        with tracer.without_function_modes():
            return self.slot_of(tensor).is_constant

    def read_number(self, tensor: Tensor) -> Any:
        """`item()`: a symbol, whose value the graph takes from the tensor."""
        with eager.untraced(), tracer.real_arithmetic():
            slot = self.slot_of(tensor)
            value = slot.real.item()
        if slot.is_constant:
            return value
        if isinstance(value, complex):
            raise Error("item() of a complex tensor cannot be exported. Keep it a tensor.")
        node = self.program.read(slot)
        if "symbol" not in node.meta:
            node.meta["symbol"] = _read_from(node, None, Symbol("tensor.item()", value, None))
        return symbolic(self.sizes, node.meta["symbol"])

    def call(self, operator: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = tracer.names_of(operator)[0]
        with tracer.without_function_modes():
            if torch.Tag.inplace_view in operator.tags:
                return self._change_view(operator, args, kwargs)
            if self._takes_constants(operator, flatten([args, kwargs])):
                return self._run_on_constants(operator, args, kwargs)
            if name in self._special:
                with self:
                    return self._special[name](*args, **kwargs)
            with self.sizes.asked_by(Cause.OPERATOR):
                if tracer.written_by(operator) and not _lookup(REWRITES, operator):
                    return self._write(operator, args, kwargs)
                return self._trace(operator, args, kwargs)

    # Constants.

    def _takes_constants(self, operator: Operator, items: Sequence[Any]) -> bool:
        """A layer is recorded even so, since it may be quantized later."""
        is_random = torch.Tag.nondeterministic_seeded in operator.tags
        if is_random or operator is torch.ops.gate8.layer.default:
            return False
        return all(
            self.slot_of(item).is_constant
            if isinstance(item, Tensor)
            else not isinstance(expression_of(item), Formula)
            for item in items
        )

    def _add_constant(self, tensor: Tensor, origin: str, view: View | None = None) -> Slot:
        slot = Slot(tensor, TensorType(tuple(tensor.shape), tensor.dtype), view=view, origin=origin)
        self._plain[id(tensor)] = tensor, slot
        return slot

    def _run_on_constants(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        if written := tracer.written_by(operator):
            named = _by_name(operator, args, kwargs)
            for tensor in flatten([named[name] for name in written]):
                if tensor is not None:
                    self.program.prepare_to_change(self.slot_of(tensor))
        results = _run(operator, args, kwargs)
        slots = [self.slot_of(x) for x in flatten([args, kwargs]) if isinstance(x, Tensor)]
        origin = next((slot.origin for slot in slots if slot.origin), "")
        types = _types_of(results, [list(x.shape) for x in _tensors_in(results)])
        for index, result in _numbered(results):
            if id(result) not in self._plain:
                view = self._view(result, operator, args, kwargs, types, index)
                self._add_constant(result, origin, view)
        return results

    # Traced calls.

    def _trace(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        result = NotImplemented
        if follows_masks := self._masked.may_concern(operator):
            with self:
                result = self._masked.rewrite(operator, args, kwargs)
        if result is NotImplemented:
            result = self._decompose(operator, args, kwargs)
        if result is NotImplemented:
            result = self._record(operator, args, kwargs)
        if follows_masks:
            with self:
                self._masked.follow(operator, args, kwargs, result)
        return result

    def _node_of(self, tensor: Tensor) -> fx.Node | None:
        with eager.untraced():
            slot = self.slot_of(tensor)
            return None if slot.is_constant else self.program.read(slot)

    def _decompose(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        """The result by way of other operators, or NotImplemented to record the call itself."""
        if tracer.names_of(operator)[0] in _CONVOLUTIONS:
            self._require_fixed_taps(args[1])
        if rewrite := _lookup(REWRITES, operator):
            with self:
                if (result := rewrite(*args, **kwargs)) is not NotImplemented:
                    return result
        if translator_of(operator) or not (decomposition := tracer.decomposition_of(operator)):
            return NotImplemented
        conditions, stopped = dict(self.sizes.conditions), self.sizes.stopped
        try:
            with self:
                return decomposition(*args, **kwargs)
        except TraceStopped:
            raise
        except Exception:  # it needs plain sizes, so the operator is unsupported if it is used
            self.sizes.conditions, self.sizes.stopped = conditions, stopped
            return NotImplemented

    def _require_fixed_taps(self, weight: Tensor) -> None:
        """Taps that follow from the sizes become constants if those sizes are fixed."""
        slot = self.slot_of(weight)
        if not slot.is_constant and not (taps := self.program.read(slot).meta)["depends_on_data"]:
            for symbol in taps["inputs"]:
                self.sizes.specialize(symbol)

    def _in_program(self, item: Any) -> Any:
        if isinstance(item, Tensor):
            return self.program.read(self.slot_of(item))
        return expression_of(item)

    def _view(
        self, result: Tensor, operator: Operator, args: Any, kwargs: Any, types: Any, index: Any
    ) -> View | None:
        base = self.slot_of(args[0]) if args and isinstance(args[0], Tensor) else None
        if base is None or tracer.storage_of(result) != tracer.storage_of(base.real):
            return None
        rest, named = map_items((tuple(args[1:]), kwargs), self._in_program)
        return View(base, operator, rest, named, types, index)

    def _record(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        results = _run(operator, args, kwargs)
        tensors = _tensors_in(results)
        if not tensors:
            raise Error(
                f"{tracer.names_of(operator)[0]} hands Python a value that cannot be traced"
            )
        shapes, is_guess, from_data = self._shapes(operator, args, kwargs, tensors)
        if (
            args
            and results is _real(args[0])
            and list(self.slot_of(args[0]).type.shape) == shapes[0]
        ):
            return args[0]  # such as dropout in eval mode, or a cast to the same type
        sizes = [
            [Symbol("a size", n, None, 0) if size is None else size for size, n in pairs]
            for pairs in map(zip, shapes, (x.shape for x in tensors))
        ]
        types = _types_of(results, sizes)
        ordered, named = map_items((args, kwargs), self._in_program)
        whole = self.program.call(operator, ordered, named, types)
        traced = {}
        for (index, real), shape in zip(_numbered(results), shapes, strict=True):
            node = self.program.pick(whole, index)
            for axis, size in enumerate(node.meta["val"].sizes):
                if shape[axis] is None:
                    _read_from(node, axis, size, from_data)
                elif is_guess:
                    actual = _read_from(node, axis, Symbol("a size", real.shape[axis], None, 0))
                    self.sizes.require(apply("eq", actual, size), Cause.GUESS)
            view = self._view(real, operator, args, kwargs, types, index)
            traced[index] = self.traced(Slot(real, node.meta["val"], node, view))
        if isinstance(results, Tensor):
            return traced[None]
        return type(results)(traced.get(index, item) for index, item in enumerate(results))

    def _shapes(
        self, operator: Operator, args: Any, kwargs: Any, results: Sequence[Tensor]
    ) -> tuple[Shapes, bool, bool]:
        """Also whether they are a guess, and whether the data decides the sizes that are None."""
        real = [tuple(x.shape) for x in results]
        if operator is torch.ops.gate8.layer.default:
            return self._layer_shapes(*args), False, False

        def typed(item: Any) -> Any:
            return self.slot_of(item).type if isinstance(item, Tensor) else expression_of(item)

        args, kwargs = map_items((args, kwargs), typed)
        rule = _lookup(RULES, operator) or (torch.Tag.pointwise in operator.tags and elementwise)
        if rule and (shapes := self._apply_rule(rule, _by_name(operator, args, kwargs), real)):
            return shapes, False, True
        if (guess := guess_shapes(operator, args, kwargs, real)) is None:
            return [[None] * len(shape) for shape in real], False, True
        given = (size for x in flatten([args, kwargs]) for size in getattr(x, "shape", [x]))
        return guess, bool(formulas.symbols_in(given)), False

    def _apply_rule(
        self, rule: Any, arguments: dict[str, Any], real: Sequence[tuple[int, ...]]
    ) -> Shapes | None:
        """None if the rule does not know this form of its operator."""
        try:
            found = rule(RuleContext(self.sizes, real, arguments), *arguments.values())
        except (AttributeError, IndexError, KeyError, TypeError, ZeroDivisionError):
            return None
        shapes = list(found) if isinstance(found, tuple) else [found] * len(real)
        agrees = [*map(len, shapes)] == [*map(len, real)] and all(
            size is None or value_of(size) == n
            for size, n in zip(flatten(shapes), flatten(real), strict=True)
        )
        return map_items(shapes, formulas.resolve) if agrees else None

    def _layer_shapes(self, key: str, inputs: Sequence[Any]) -> Shapes:
        layer = custom_ops.layer_of(key)
        with self:
            execution.check_inputs(layer, layer.graph_template().inputs, inputs)
            shapes = [[*map(expression_of, shape)] for shape in layer.output_shapes(*inputs)]
        given = [size for x in inputs if x is not None for size in self.slot_of(x).type.shape]
        for size in flatten(shapes):
            if size not in given:  # it counts windows, and a layer needs room for one
                formulas.assume_at_least(size, 1)
        return shapes

    def _squeeze(self, x: Tensor, dims: int | Sequence[int] | None = None, /, **named: Any) -> Any:
        """Which axes go depends on their sizes, so that is settled here."""
        dims = named.get("dim", dims)
        shape = self.slot_of(x).type.shape
        listed = range(len(shape)) if dims is None else [dims] if isinstance(dims, int) else dims
        axes = sorted({dim % len(shape) for dim in listed}) if shape else []
        for size in (shape[axis] for axis in axes):
            if dims is not None and value_of(size) != 1 and self._in_example(size) == 1:
                # Naming an axis of the example that is 1 says that it will always be.
                self.sizes.stop_if_varying(formulas.symbols_in([size]), Cause.SQUEEZE)
            is_one = apply("eq", size, 1)
            if value_of(is_one):
                self.sizes.require(is_one)
            else:
                self.sizes.require(apply("not", is_one), Cause.SQUEEZE)
        if not (dropped := [axis for axis in axes if value_of(shape[axis]) == 1]):
            return aten.alias(x)
        with eager.untraced():
            return self._record(aten.squeeze.dims, (x, dropped), {})

    def _in_example(self, size: Size) -> Any:
        symbols = [x for x in formulas.symbols_in([size]) if isinstance(x.source, Axis)]
        values = {x: x.source.size_in(self._example) for x in symbols}
        try:
            return formulas.substitute(size, values)
        except ArithmeticError:
            return math.nan

    # Writes.

    def _write(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        """Computes the new value with the operator's functional form, and assigns that."""
        written, named = tracer.written_by(operator), _by_name(operator, args, kwargs)
        targets = [x for x in flatten([named[name] for name in written]) if x is not None]
        functional = _functional_form(operator)
        if functional is None:
            slots = [self.slot_of(target) for target in targets]
            ordered, named = map_items((args, kwargs), self._in_program)
            for slot in slots:
                self.program.write(slot, self.program.call(operator, ordered, named, slot.type))
            _run(operator, args, kwargs)
        else:
            with self:
                results = functional(*args, **{k: x for k, x in kwargs.items() if k not in written})
                pairs = zip(targets, flatten(results), strict=True)
                values = [result.to(target.dtype) for target, result in pairs]
            for target, value in zip(targets, values, strict=True):
                self._assign(self.slot_of(target), self.slot_of(value))
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _assign(self, target: Slot, value: Slot) -> None:
        if target.real.shape != value.real.shape:
            raise Error("a tensor that out= resizes cannot be traced. Use the result instead.")
        if target is not value:
            self.program.write(target, self.program.read(value))
            with tracer.real_arithmetic():
                target.real.copy_(value.real)

    def _change_view(self, operator: Operator, args: Any, kwargs: Any) -> Tensor:
        """`unsqueeze_` and its kin: the tensor becomes a view of what it was."""
        tensor: Tensor = args[0]
        name = tracer.names_of(operator)[0]
        if name == "detach_":
            return tensor
        old = self.slot_of(tensor)
        if old.real is tensor:
            self.program.prepare_to_change(old)
            old.real = tensor.detach()
        with self:
            result = getattr(aten, name.removesuffix("_"))(*args, **kwargs)
        slot = self.slot_of(result)
        if isinstance(tensor, TracedTensor):
            tensor.data, tensor.slot = self.traced(slot), slot
        else:
            tensor.data = slot.real
            self._plain[id(tensor)] = tensor, slot
        return tensor


def _functional_form(operator: Operator) -> Callable[..., Any] | None:
    name, written = tracer.names_of(operator)[0], tracer.written_by(operator)
    if all(tracer.is_keyword_only(operator, parameter) for parameter in written):
        functional: Callable[..., Any] = operator.overloadpacket  # a form with out=
        return functional
    is_random = torch.Tag.nondeterministic_seeded in operator.tags and "dropout" not in name
    if is_random or len(written) != 1 or not name.endswith("_"):
        return None
    return getattr(aten, f"__{name[3:]}" if name.startswith("__i") else name[:-1], None)


def _tensors_in(results: Any) -> list[Tensor]:
    return [tensor for _, tensor in _numbered(results)]


def _numbered(results: Any) -> list[tuple[int | None, Tensor]]:
    """Each tensor among an operator's results, with its index if there are several."""
    if isinstance(results, list | tuple):
        return [(index, x) for index, x in enumerate(results) if isinstance(x, Tensor)]
    return [(None, results)] if isinstance(results, Tensor) else []


def _types_of(results: Any, shapes: Sequence[Sequence[Size]]) -> Any:
    remaining = iter(shapes)
    types = [
        TensorType(tuple(next(remaining)), x.dtype) if isinstance(x, Tensor) else None
        for x in (results if isinstance(results, list | tuple) else [results])
    ]
    return types if isinstance(results, list | tuple) else types[0]


def _read_from(node: fx.Node, axis: int | None, symbol: Symbol, from_data: bool = False) -> Symbol:
    """Makes the symbol stand for one of the node's sizes, or with None for its one element."""
    symbol.source, symbol.inputs = (node, axis), node.meta["inputs"]
    symbol.depends_on_data = node.meta["depends_on_data"] and (axis is None or from_data)
    return symbol
