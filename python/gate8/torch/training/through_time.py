"""Gradients of a recurrent node: the loop over time in C, and the rest in `torch.mm`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gate8 import _core
from gate8.errors import Error
from gate8.graph import Node
from gate8.torch.internals import eager
from gate8.torch.training.rounding import Activations
from gate8.torch.training.snapshot import Snapshot

OPERATORS = frozenset(("GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNCell"))
_INPUT, _HIDDEN, _PROJECTION, _PER_DIRECTION = range(4)


def has_tape(node: Node) -> bool:
    return node.op.startswith(("GRU", "LSTM"))


@dataclass
class ForwardPass:
    """One forward pass of a node. Products go by their index in it."""

    layer_name: str
    node: Node
    lengths: Tensor | None
    outputs: list[Tensor]  # without the tape
    tape: Tensor | None
    weights: dict[int, Snapshot]
    activations: dict[int, Activations]

    @property
    def is_cell(self) -> bool:
        return self.node.op.endswith("Cell")

    @property
    def directions(self) -> int:
        return 2 if _PER_DIRECTION in self.weights else 1

    def product_inputs(self, x: Tensor, hidden: Tensor | None) -> dict[int, list[Tensor]]:
        """What each product took; for the hidden one, also what a next call would give it."""
        x, hidden = x.detach(), None if hidden is None else hidden.detach()
        observed: dict[int, list[Tensor]] = {}
        for direction, output in enumerate(self.outputs[0].chunk(self.directions, -1)):
            first = direction * _PER_DIRECTION
            observed[first + _INPUT] = [x]
            observed[first + _HIDDEN] = [output]
            if hidden is not None:
                observed[first + _HIDDEN].append(hidden if self.is_cell else hidden[direction])
            if first + _PROJECTION in self.weights and self.tape is not None:
                *_, output_gate, cell = self.tape.chunk(self.directions, -1)[direction].chunk(5, -1)
                observed[first + _PROJECTION] = [output_gate * cell.tanh()]
        return observed


def with_gradients(
    run: ForwardPass, inputs: Sequence[Tensor | None], parameters: Sequence[Tensor | None]
) -> Sequence[Tensor]:
    """The run's outputs as functions of x, hidden, cell, and each product's weight and bias."""
    outputs: Sequence[Tensor] = _recur(run, *inputs, *parameters)
    return outputs


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, run: ForwardPass, *tensors: Tensor | None) -> Any:
        outputs, tape = run.outputs, run.tape
        # Saved tensors are freed after the backward pass, and the caller may write to the output.
        context.save_for_backward(*tensors[:3], outputs[0].clone(), tape)
        context.run = replace(run, outputs=[], tape=None)
        context.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> Any:
        if torch.is_grad_enabled():
            raise Error(
                f"{context.run.layer_name}: the C backward pass has no gradient of its own. For "
                "create_graph=True, call gate8.torch.qat.simulate(model) first."
            )
        with eager.without_autocast(torch.device("cpu")):
            backward = _Backward(context.run, context.saved_tensors, gradients)
            return None, *backward.gradients(context.needs_input_grad[1:])


_recur: Any = _Recurrence.apply


class _Backward:
    """Here a cell is one step of one direction, and states are [directions, batch, width]."""

    def __init__(
        self, run: ForwardPass, saved: Sequence[Any], gradients: Sequence[Tensor | None]
    ) -> None:
        self.run = run
        self.x, hidden, cell, self.output, self.tape = saved
        self.kind = str(run.node.attributes.get("nonlinearity", run.node.op.removesuffix("Cell")))
        self.batch_first = bool(run.node.attributes.get("batch_first"))
        sizes: Sequence[int] = (1, len(self.x)) if run.is_cell else self.x.shape[:2]
        self.steps, self.batch = sizes[::-1] if self.batch_first else sizes
        self.gates, self.output_width = run.weights[_HIDDEN].values.shape
        self.width = self.gates // 4 if self.kind == "LSTM" else self.output_width
        self.d_output = None if run.is_cell else gradients[0]
        d_hidden, d_cell = [*gradients[0 if run.is_cell else 1 :], None][:2]
        self.states = {
            "initial_hidden": self._state(hidden, self.output_width),
            "d_hidden": self._state(d_hidden, self.output_width),
        }
        if self.kind == "LSTM":
            self.states["initial_cell"] = self._state(cell, self.width)
            self.states["d_cell"] = self._state(d_cell, self.width)

    def gradients(self, needs: Sequence[bool]) -> list[Tensor | None]:
        """Of x, hidden and cell, then of each product's weight and bias."""
        x = self.x.flatten(0, -2)
        d_x, d_parameters = None, list[Tensor | None]()
        for direction in range(self.run.directions):
            products = self._through_time(direction, x)
            for index, (taken, d_sums) in enumerate(products, direction * _PER_DIRECTION):
                needs_weight, needs_bias = needs[3 + len(d_parameters) :][:2]
                rounded = self.run.activations[index].values(taken) if needs_weight else None
                d_parameters.append(None if rounded is None else d_sums.T @ rounded)
                d_parameters.append(d_sums.sum(0) if needs_bias else None)
            if needs[0]:
                first = direction * _PER_DIRECTION
                part = products[_INPUT][1] @ self.run.weights[first].values
                if (passes := self.run.activations[first].unclipped(x)) is not None:
                    part *= passes
                d_x = part if d_x is None else d_x.add_(part)
        d_states = [
            (self.states[name][0] if self.run.is_cell else self.states[name]) if needed else None
            for name, needed in zip(("d_hidden", "d_cell"), needs[1:3], strict=True)
        ]
        return [None if d_x is None else d_x.view(self.x.shape), *d_states, *d_parameters]

    def _state(self, given: Tensor | None, width: int) -> Tensor:
        shape = self.run.directions, self.batch, width
        state = self.output.new_zeros(shape) if given is None else given.reshape(shape).clone()
        return state.contiguous()

    def _through_time(self, direction: int, x: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each product of the direction, its inputs and the gradients of its sums."""
        first, lengths = direction * _PER_DIRECTION, self.run.lengths
        projects = first + _PROJECTION in self.run.weights
        widths = {"hidden_inputs": self.output_width, "d_hidden_sums": self.gates}
        if self.kind == "GRU":
            widths["d_input_sums"] = self.gates
        if projects:
            widths |= {"projection_inputs": self.width, "d_projection_sums": self.output_width}
        results = {name: x.new_empty(len(x), width) for name, width in widths.items()}
        if lengths is None:
            lengths = x.new_full((self.batch,), self.steps, dtype=torch.int64)
        sources = {"lengths": lengths, "tape": self.tape, "output": self.output}
        sources |= {name: state[direction] for name, state in self.states.items()}
        for name, index in (("hidden_balance", _HIDDEN), ("projection_balance", _PROJECTION)):
            if first + index in self.run.activations:
                sources[name] = self.run.activations[first + index].balance
        arrays = {**sources, **results, "d_output": self.d_output}
        _core.training.backward(
            _core.RECURRENCES[self.kind],
            (self.steps, self.batch, self.width),
            (self.run.directions, direction),
            self.batch_first,
            self._product(first + _HIDDEN),
            self._product(first + _PROJECTION),
            {name: t.contiguous().numpy(force=True) for name, t in arrays.items() if t is not None},
        )
        products = [
            (x, results.get("d_input_sums", results["d_hidden_sums"])),
            (results["hidden_inputs"], results["d_hidden_sums"]),
        ]
        if projects:
            products.append((results["projection_inputs"], results["d_projection_sums"]))
        return products

    def _product(self, index: int) -> tuple["_core.TransposedWeight | None", float, float]:
        if index not in self.run.weights:
            return None, -math.inf, math.inf
        return self.run.weights[index].transposed, *self.run.activations[index].bounds()
