"""Runs one layer with gradients, on the integers that its float weights round to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gate8 import _core, old_names
from gate8.calibration.quantizer import quantize_engine, sparing_tables
from gate8.errors import Error
from gate8.graph import Constant, Graph, Node, Port, Slot
from gate8.graph.products import products_of
from gate8.options import FLOAT, Precision
from gate8.torch import execution, storage
from gate8.torch.abstract_layer import AbstractLayer
from gate8.torch.internals import eager
from gate8.torch.training import buffers, masks, ranges, simulation, through_time
from gate8.torch.training.buffers import CALLS, READS, USES, Fit
from gate8.torch.training.frozen_ranges import FrozenRangeAlarm
from gate8.torch.training.pruning import Pruner
from gate8.torch.training.rounding import Activations, round_weight, straight_through
from gate8.torch.training.snapshot import Snapshot

_REMEMBERED_CALLS = 4096  # between a forward pass and its recomputation
_WHOLE_TABLE = 4  # up to this many rows for each index, rounding all is cheaper than picking some
_TABLES = ("Embedding", "EmbeddingBag")

Rounding = dict[str, Activations]  # by the name of the product's weight
NodeProducts = list[tuple[int, list[str]]]  # as `Node.products` gives them
Values = dict[str, Any]  # tensors or None, by their names in the template


@dataclass(frozen=True)
class _Bits:
    """What the quantizer grants one product."""

    weights: int = 32
    activations: int = 32


class Trainer:
    """With no call of `start`, it gives a float layer its gradients and keeps no ranges."""

    follows_data = True  # False after `disable_observer`
    rounds = True  # False after `disable_fake_quant`
    pruner: Pruner | None = None  # if a weight of the layer has a mask

    def __init__(self, layer: AbstractLayer) -> None:
        self.precisions = dict.fromkeys(layer.weight_shapes, FLOAT)  # asked for, by weight
        self.simulates = False  # as on other devices, even on the CPU
        self.alarm = FrozenRangeAlarm()
        self._bits = dict.fromkeys(layer.weight_shapes, _Bits())
        self._earlier_calls: dict[object, Rounding] = {}  # by their inputs
        self.forget()

    @property
    def precision(self) -> Precision:
        """That of the first weight that is quantized."""
        return next((one for one in self.precisions.values() if one != FLOAT), FLOAT)

    @property
    def is_static(self) -> bool:
        """Whether any product was asked to be."""
        return any(one.scheme == "static" for one in self.precisions.values())

    def sums_integers(self, weight: str) -> bool:
        """Whether this weight meets integer activations."""
        return self._bits[weight].activations != 32

    def forget(self) -> None:
        """Drop all that was computed from the layer's settings and tensors."""
        self._template: _Template | None = None
        self._fits: dict[str, tuple[object, Fit]] = {}  # with the versions of their buffers
        self._snapshots: dict[str, Snapshot] = {}
        self._engines: dict[tuple[int, bool], tuple[object, _core.Engine]] = {}

    def __getstate__(self) -> dict[str, Any]:
        computed = ("_template", "_fits", "_snapshots", "_engines", "_earlier_calls")
        return {name: value for name, value in vars(self).items() if name not in computed}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"alarm": FrozenRangeAlarm()}, **old_names.trainer_attributes(state))
        self._earlier_calls = {}
        self.forget()

    def start(
        self,
        layer: AbstractLayer,
        precisions: Precision | Sequence[Precision],
        strict: bool = False,
    ) -> None:
        """Plan the layer's QAT, and give it the buffers for that. Each weight may have its own."""
        if isinstance(precisions, Precision):
            precisions = [precisions] * len(layer.weight_shapes)
        if layer.weight_shapes:
            self._plan(layer, precisions, strict, quiet=False)
            buffers.add_buffers(layer, list(self.precisions.values()))

    def _plan(
        self, layer: AbstractLayer, precisions: Sequence[Precision], strict: bool, *, quiet: bool
    ) -> None:
        """Ask the quantizer once what it would make of the layer."""
        layer.layer_reasons = [""] * len(layer.layer_reasons)
        original = storage.read_graph(layer).build()
        precisions = list(map(sparing_tables, precisions, products_of(original)))
        dynamic = {
            product.name: one if one == FLOAT else replace(one, scheme="dynamic")
            for product, one in zip(products_of(original), precisions, strict=True)
        }
        products = products_of(quantize_engine(original, dynamic, strict=strict, quiet=quiet))
        self.precisions = dict(zip(layer.weight_shapes, precisions, strict=True))
        self._bits = {
            weight: _Bits(product.weights, product.activations)
            for weight, product in zip(layer.weight_shapes, products, strict=True)
        }
        layer.layer_reasons = list({one.node: one.reason for one in products}.values())
        self.forget()

    def follow_checkpoint(
        self, layer: AbstractLayer, checkpoint: dict[str, Any], prefix: str
    ) -> None:
        """Take on a QAT checkpoint's precision. A float one leaves precision and ranges alone."""
        if not layer.weight_shapes:
            return
        if any(
            prefix + storage.name_of(layer, w, Slot.WEIGHT) in checkpoint
            for w in layer.weight_shapes
        ):
            raise layer.layer_error(
                "this checkpoint is of a quantized model, and has no float weights to train. Load "
                "it into gate8.quantize(model); to resume, save the QAT model's own state_dict."
            )
        precisions = buffers.follow_checkpoint(layer, checkpoint, prefix)
        if precisions is not None and precisions != list(self.precisions.values()):
            stated = [replace(one, rounds_tables=True) for one in precisions]
            self._plan(layer, stated, False, quiet=True)

    def lacks_ranges(self, layer: AbstractLayer) -> bool:
        """Whether a static product has seen nothing but zeros, and so is dynamic for now."""
        return any(
            self.precisions[name].scheme == "static" and one.bits != 32 and one.static is None
            for name, one in self._rounding(layer).items()
        )

    def to_graph(self, layer: AbstractLayer) -> Graph:
        """The quantized graph that `run` computes now."""
        template = layer.graph_template()
        for name in storage.tensor_names(template):
            self._snapshot(layer, name, layer.own_tensor(name))
        for name, snapshot in self._snapshots.items():
            if snapshot.scale is not None and not np.isfinite(snapshot.scale).all():
                raise layer.layer_error(
                    f"{name} holds NaN or infinity, so training has diverged. Go back to an "
                    "earlier checkpoint, and lower the learning rate or clip the gradients."
                )
        return self._graph(layer, self._rounding(layer))

    def note_read(self, layer: AbstractLayer) -> None:
        """The model's own code has read a weight of the layer, which so counts as reached."""
        if self._observes(layer):
            buffers.count_use(layer, READS)

    def fake_quantized(self, layer: AbstractLayer, name: str) -> Tensor:
        """What a weight's integers stand for, with a gradient that passes straight through."""
        self.note_read(layer)
        with eager.plain_tensors():
            weight = layer.own_tensor(name)
            return self._fake_weight(layer, name, weight, weight.is_cpu and not self.simulates)

    def run(self, layer: AbstractLayer, inputs: Sequence[Any]) -> Sequence[Tensor]:
        """As `Layer.run_graph`."""
        if self.pruner:
            self.pruner.count_layer_call(layer)
        template = self._template = self._template or _Template(layer.graph_template())
        graph = template.graph
        with eager.plain_tensors():
            values: Values = {name: layer.own_tensor(name) for name in template.tensor_names}
            device = next(iter(values.values())).device
            checked = execution.check_inputs(layer, graph.inputs, inputs, device)
            values |= {port.value: x for port, x in zip(graph.inputs, checked, strict=True)}
            values |= {n: torch.as_tensor(a, device=device) for n, a in graph.constants.items()}
            try:
                with eager.without_autocast(device):
                    self._run_nodes(layer, template, values, device.type == "cpu")
            except Error as error:
                raise layer.located(error) from None
        return [values[port.value] for port in graph.outputs]

    def _run_nodes(
        self, layer: AbstractLayer, template: "_Template", values: Values, on_cpu: bool
    ) -> None:
        rounding = self._rounding_of_call(
            layer, [values[port.value] for port in template.graph.inputs]
        )
        checks_clipping = self._trains_in_eval_mode(layer, values)
        observes = self._observes(layer) or checks_clipping
        observed: dict[str, list[Tensor]] = {}
        for position, node in enumerate(template.graph.nodes):
            if position and layer.training and layer.dropout:  # between recurrent layers
                dropout: Any = layer.dropout
                values[node.inputs[0]] = functional.dropout(values[node.inputs[0]], dropout)
            if node.op in _TABLES:
                node = _gather_rows(layer, node, values)
            bound = _BoundNode(position, node, template.products[position], values, rounding)
            if on_cpu and not self.simulates and node.op == "Embedding":
                # Its outputs are the rounded weights themselves, so it needs no engine.
                outputs, taken = self._simulate(layer, bound, exact_weights=True)
            elif on_cpu and not self.simulates:
                outputs, taken = self._run_exactly(layer, bound, observes)
            else:
                outputs, taken = self._simulate(layer, bound, exact_weights=False)
            values.update(zip(node.outputs, outputs, strict=True))
            for index, slots in bound.products if observes else ():
                name, axis = slots[Slot.WEIGHT], 1 if node.op.startswith("Conv") else -1
                observed[name] = [rounding[name].balanced(x, axis) for x in taken.get(index, [])]
        if checks_clipping:
            for name in (name for name in observed if rounding[name].static):
                self.alarm.check(layer.layer_name, observed[name], rounding[name])
        elif observes:
            self._observe(layer, observed)

    def _run_exactly(
        self, layer: AbstractLayer, bound: "_BoundNode", observes: bool
    ) -> tuple[Sequence[Tensor], Mapping[int, list[Tensor]]]:
        """The node's outputs from its C operator, and what each of its products took."""
        node, inputs = bound.node, bound.inputs
        needs_gradients = execution.needs_gradients(bound.values.get(name) for name in node.inputs)
        recurs = node.op in through_time.OPERATORS
        taped = through_time.has_tape(node) and (needs_gradients or observes)
        engine, fed = self._engine(layer, bound, taped)
        arrays = engine.run(*execution.to_arrays([bound.values[name] for name in fed]))
        outputs = [torch.from_numpy(array) for array in arrays]
        if not recurs:
            if needs_gradients:
                simulated, _ = self._simulate(layer, bound, exact_weights=True)
                outputs = list(map(straight_through, simulated, outputs))
            return outputs, {0: [inputs[0].detach()]}
        tape = outputs.pop() if taped else None
        weights = {index: self._snapshots[slots[Slot.WEIGHT]] for index, slots in bound.products}
        activations = {index: bound.rounding[slots[Slot.WEIGHT]] for index, slots in bound.products}
        run = through_time.ForwardPass(
            layer.layer_name, node, inputs[1], outputs, tape, weights, activations
        )
        x, _, hidden, cell = inputs[:4]
        taken = run.product_inputs(x, hidden) if observes else {}
        if not needs_gradients:
            return outputs, taken
        slots = [slots[slot] for _, slots in bound.products for slot in (Slot.WEIGHT, Slot.BIAS)]
        parameters = [bound.values.get(name) for name in slots]
        return through_time.with_gradients(run, [x, hidden, cell], parameters), taken

    def _simulate(
        self, layer: AbstractLayer, bound: "_BoundNode", exact_weights: bool
    ) -> tuple[Sequence[Tensor], Mapping[int, list[Tensor]]]:
        products = {}
        for index, slots in bound.products:
            name = slots[Slot.WEIGHT]
            weight = self._fake_weight(layer, name, bound.values[name], exact_weights)
            bias = bound.values.get(slots[Slot.BIAS])
            products[index] = simulation.FakeProduct(weight, bias, bound.rounding[name])
        try:
            outputs = simulation.simulate(bound.node, bound.inputs, products)
        except (IndexError, RuntimeError, ValueError) as cause:
            if isinstance(cause, torch.OutOfMemoryError):
                raise
            raise Error(f"{cause}. Pass inputs that the float layer takes.") from cause
        return outputs, {index: product.observed for index, product in products.items()}

    def _weight_bits(self, name: str) -> int:
        return self._bits[name].weights if self.rounds else 32

    def _weight_fit(self, layer: AbstractLayer, name: str) -> Fit | None:
        return self._fit(layer, name) if self.rounds and name in self._bits else None

    def _fit(self, layer: AbstractLayer, name: str) -> Fit | None:
        """The same object until its buffers change."""
        own = eager.own_buffers(layer)
        offset, balance = map(own.get, buffers.fit_names(list(self._bits).index(name)))
        if offset is None or balance is None:
            return None
        versions = [(id(one), eager.version_of(one)) for one in (offset, balance)]
        if name not in self._fits or self._fits[name][0] != versions:
            self._fits[name] = versions, Fit(offset, balance if (balance != 1).any() else None)
        return self._fits[name][1]

    def _mask(self, layer: AbstractLayer, name: str) -> Tensor | None:
        if self.pruner is None or name not in self._bits:
            return None
        return eager.own_buffers(layer).get(masks.mask_name(layer, name))

    def _fake_weight(self, layer: AbstractLayer, name: str, weight: Tensor, exact: bool) -> Tensor:
        if exact:
            stored = self._snapshot(layer, name, weight).values
        else:
            stored, fit = layer.to_stored_layout(weight.detach()), self._weight_fit(layer, name)
            stored = masks.apply(self._mask(layer, name), stored)
            stored = round_weight(fit.apply(stored) if fit else stored, self._weight_bits(name))
            stored = fit.undo_balance(stored) if fit else stored
        return straight_through(weight, layer.from_stored_layout(stored))

    def _snapshot(self, layer: AbstractLayer, name: str, tensor: Tensor) -> Snapshot:
        snapshot, fit = self._snapshots.get(name), self._weight_fit(layer, name)
        mask = self._mask(layer, name)
        if snapshot is None or snapshot.fit is not fit or not snapshot.matches(tensor, mask):
            if name in self._bits:
                snapshot = Snapshot(
                    tensor, self._weight_bits(name), layer.to_stored_layout, fit, mask
                )
            else:
                snapshot = Snapshot(tensor, 32, Tensor.detach)
            self._snapshots[name] = snapshot
        return snapshot

    def _engine(
        self, layer: AbstractLayer, bound: "_BoundNode", taped: bool
    ) -> tuple[_core.Engine, list[str]]:
        """An engine for the one node, and the values to feed it."""
        assert self._template is not None
        held, constants = self._template.tensor_names, self._template.graph.constants
        names = [name for name in bound.node.inputs if name]
        fed = [name for name in names if name not in held and name not in constants]
        key = [
            (self._snapshot(layer, name, bound.values[name]), bound.rounding.get(name))
            for name in names
            if name in held
        ]
        built_for, engine = self._engines.get((bound.position, taped), (None, None))
        if engine is None or built_for != (key, bound.node.attributes):
            whole = self._graph(layer, bound.rounding)
            node, ports = whole.nodes[bound.position], {port.value: port for port in whole.inputs}
            node.attributes |= bound.node.attributes
            node.outputs += ["tape"] * taped
            inputs = [ports.get(name) or Port(name, "float32") for name in fed]
            outputs = [Port(name, "float32") for name in node.outputs]
            engine = Graph(inputs, outputs, constants=whole.constants, nodes=[node]).build()
            self._engines[bound.position, taped] = (key, bound.node.attributes), engine
        return engine, fed

    def _graph(self, layer: AbstractLayer, rounding: Rounding) -> Graph:
        """The template, filled in from the snapshots that there are."""
        constants: dict[str, Constant] = {}
        for name, snapshot in self._snapshots.items():
            if snapshot.scale is None:
                constants[name] = snapshot.constant
                continue
            constants[storage.name_of(layer, name, Slot.WEIGHT)] = snapshot.constant
            constants[storage.name_of(layer, name, Slot.SCALE)] = snapshot.scale
            if static := rounding[name].static:
                constants[storage.name_of(layer, name, Slot.QUANTIZER)] = np.array(
                    static, np.float32
                )
            if snapshot.fit and (balance := snapshot.fit.balance) is not None:
                constants[storage.name_of(layer, name, Slot.BALANCE)] = balance.numpy(force=True)
        nodes = layer.graph_template().nodes
        return storage.fill_template(layer, constants, [self._node_bits(layer, n) for n in nodes])

    def _node_bits(self, layer: AbstractLayer, node: Node) -> int:
        """Those of its activations: the most that one of its products asks for."""
        asked = [self.precisions[slots[Slot.WEIGHT]] for _, slots in node.products()]
        bits = max((one.activations for one in asked if one != FLOAT), default=32)
        return 32 if self._is_only_read(layer) else bits

    def _has_ranges(self) -> bool:
        """A table has none, whatever its scheme."""
        return any(bits.activations != 32 for bits in self._bits.values()) and self.is_static

    def _is_only_read(self, layer: AbstractLayer) -> bool:
        if not self.is_static:
            return False
        calls, reads = layer.own_tensor(USES).tolist()
        return bool(reads and not calls)

    def _rounding(self, layer: AbstractLayer) -> Rounding:
        """A static product that has no range yet is dynamic."""
        rounds_rows = any(granted.activations != 32 for granted in self._bits.values())
        is_only_read = rounds_rows and self._is_only_read(layer)
        known = buffers.read_ranges(layer) if rounds_rows and self.is_static else None
        rounding = {}
        for position, (name, granted) in enumerate(self._bits.items()):
            bits = 32 if is_only_read or not self.rounds else granted.activations
            static = None
            if known and bits != 32 and self.precisions[name].scheme == "static":
                static = ranges.quantizer(known[position], bits)
            fit = self._fit(layer, name)
            rounding[name] = Activations(bits, static, fit.channel_balance() if fit else None)
        return rounding

    def _rounding_of_call(self, layer: AbstractLayer, inputs: Sequence[Tensor | None]) -> Rounding:
        """Activation checkpointing makes a call again, after it has moved the ranges."""
        if not (self._has_ranges() and layer.training and self.follows_data):
            return self._rounding(layer)
        key = tuple((x.shape, float(x.detach().sum())) for x in inputs if x is not None)
        if eager.is_in_backward():
            return self._earlier_calls.get(key) or self._rounding(layer)
        self._earlier_calls.pop(key, None)  # so that it counts as the latest
        rounding = self._earlier_calls[key] = self._rounding(layer)
        if len(self._earlier_calls) > _REMEMBERED_CALLS:
            del self._earlier_calls[next(iter(self._earlier_calls))]
        return rounding

    def _trains_in_eval_mode(self, layer: AbstractLayer, values: Values) -> bool:
        if layer.training:
            self.alarm.reset(layer.layer_name)
            return False
        if self.alarm.has_warned or not (self.is_static and self.follows_data):
            return False
        if not execution.needs_gradients(values.values()):
            return False
        return self.alarm.is_training(layer.layer_name, [values[name] for name in self._bits])

    def _observes(self, layer: AbstractLayer) -> bool:
        follows = layer.training and self.follows_data and not eager.is_in_backward()
        return follows and USES in eager.own_buffers(layer)

    def _observe(self, layer: AbstractLayer, observed: Mapping[str, list[Tensor]]) -> None:
        calls = buffers.count_use(layer, CALLS)
        if not self._has_ranges():
            return
        known = buffers.read_ranges(layer)
        for position, (name, bits) in enumerate(self._bits.items()):
            extremes = ranges.EMPTY if bits.activations == 32 else ranges.extremes(observed[name])
            if extremes is not None and extremes != ranges.EMPTY:
                rows = sum(x.numel() for x in observed[name]) // layer.weight_shapes[name][1]
                known[position] = ranges.follow(known[position], extremes, rows, calls)
        buffers.write_ranges(layer, known)


class _Template:
    """A layer's graph template, with what each call needs to know of it."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.tensor_names = storage.tensor_names(graph)
        self.products = [list(node.products()) for node in graph.nodes]


class _BoundNode:
    """One node of the template, with the values of one call."""

    def __init__(
        self, position: int, node: Node, products: NodeProducts, values: Values, rounding: Rounding
    ) -> None:
        self.position = position
        self.node = node
        self.values = values
        self.rounding = rounding
        self.inputs: list[Any] = [values.get(name) for name in node.inputs]
        self.products = products


def _check_indices(indices: Iterable[int], rows: int) -> None:
    for index in indices:
        if not 0 <= index < rows:
            raise Error(f"index {index} is out of range. Pass indices from 0 to {rows - 1}.")


def _gather_rows(layer: Any, node: Node, values: Values) -> Node:
    """Shrink a table to the rows that this call uses: each has its own scale, so no bit changes."""
    indices, table = values["input"], values["weight"]
    is_plain = layer.padding_idx is layer.max_norm is None and not (
        layer.sparse or layer.scale_grad_by_freq
    )
    if is_plain and len(table) <= _WHOLE_TABLE * indices.numel():
        _check_indices(map(int, indices.aminmax()), len(table))
        return node
    used, positions = functional.pad(indices.flatten(), (0, 1)).unique(return_inverse=True)
    _check_indices((int(used[0]), int(used[-1])), len(table))
    positions = positions[:-1]
    if layer.training and layer.max_norm is not None:
        functional.embedding(indices, table, max_norm=layer.max_norm, norm_type=layer.norm_type)
    rows = functional.embedding(used, table, layer.padding_idx, sparse=layer.sparse)
    if layer.scale_grad_by_freq:
        counts = positions.bincount(minlength=len(used)).clamp_min(1)
        rows = straight_through(rows, rows.detach(), 1 / counts[:, None])
    values["input"], values["weight"] = positions.view(indices.shape), rows
    if node.attributes.get("padding_idx", -1) == -1:
        return node
    padding = (used == layer.padding_idx).nonzero().flatten().tolist()
    return replace(node, attributes=node.attributes | {"padding_idx": (*padding, -1)[0]})
