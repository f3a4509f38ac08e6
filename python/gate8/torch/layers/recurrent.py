"""`nn.GRU`, `nn.LSTM`, `nn.RNN` and their cells."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from gate8.graph import Attribute, Graph, Node, Port, Slot
from gate8.torch.abstract_layer import Size
from gate8.torch.deferred import Deferred
from gate8.torch.execution import require_tensor
from gate8.torch.internals import eager
from gate8.torch.layers.base import Layer
from gate8.torch.layers.strides import steps_outermost

_KERNELS = {
    "GRU": torch.gru,
    "LSTM": torch.lstm,
    "RNN_TANH": torch.rnn_tanh,
    "RNN_RELU": torch.rnn_relu,
}


def _product(weight: str = "", bias: str = "") -> list[str]:
    return [{Slot.WEIGHT: weight, Slot.BIAS: bias}.get(slot, "") for slot in Slot]


class Recurrence(Layer):
    """What whole sequences and cells share."""

    OPERATOR: ClassVar[str]
    STATES: ClassVar[tuple[str, ...]] = ("hidden",)

    bias: Any
    input_size: int
    hidden_size: int

    def _products(self, suffix: str, projects: bool = False) -> list[str]:
        """The slots of one direction."""
        slots = []
        for side in ("ih", "hh"):
            slots += _product(f"weight_{side}{suffix}", f"bias_{side}{suffix}" if self.bias else "")
        return slots + _product(f"weight_hr{suffix}" if projects else "")

    def expected_shape(self, weight: str) -> tuple[int, ...]:
        gates = {"GRU": 3, "LSTM": 4, "RNN": 1}[self.OPERATOR.removesuffix("Cell")]
        width = getattr(self, "proj_size", 0) or self.hidden_size
        _, side, *place = weight.split("_")
        if side == "hr":
            return width, self.hidden_size
        if side == "hh":
            return gates * self.hidden_size, width
        if place[:1] in ([], ["l0"]):
            return gates * self.hidden_size, self.input_size
        return gates * self.hidden_size, 2 * width if self.bidirectional else width

    def _attributes(self) -> dict[str, Attribute]:
        return {"nonlinearity": self.nonlinearity} if self.OPERATOR.startswith("RNN") else {}

    def _states_in(self, hx: Any) -> Sequence[Any]:
        """`hx` as one tensor, or None, for each of `STATES`."""
        if len(self.STATES) == 1:
            return (hx,)
        if hx is None:
            return None, None
        if isinstance(hx, (tuple, list)) and len(hx) == 2:
            return hx
        raise self.layer_error("the state of an LSTM is a pair. Pass (hidden, cell), or None.")

    def _require_rank(self, states: Sequence[Any], rank: int) -> None:
        for name, state in zip(self.STATES, states, strict=True):
            if state is None:
                continue
            require_tensor(self, name, state)
            if state.dim() != rank:
                raise self.layer_error(
                    f"{name} has shape {tuple(state.shape)}, but must have {rank} axes with this "
                    "input. Give the state a batch axis if, and only if, the input has one."
                )

    def _add_batch_axis(self, states: Sequence[Any], axis: int) -> list[Tensor | None]:
        self._require_rank(states, axis + 1)
        return [None if state is None else state.unsqueeze(axis) for state in states]

    def _require_shapes(self, inputs: Sequence[Any], others: Sequence[Sequence[Any]]) -> None:
        self.require_size(inputs[0], -1, self.input_size)
        for tensor, shape in zip(inputs[1:], others, strict=True):
            for axis, size in enumerate(shape):
                self.require_size(tensor, axis, size)

    def _wrong_rank(self, x: Tensor, wanted: str) -> Exception:
        return self.layer_error(f"input has shape {tuple(x.shape)}. Pass {wanted}.")


class Sequences(Recurrence, eager.FlatWeightEvents, nn.RNNBase):
    """A node for each of `num_layers`.

    The graph takes the input, the lengths, and then each of `STATES` for one node after another.
    It gives the output, and the final states in the same order.
    """

    TEMPLATE_SETTINGS = frozenset({"batch_first", "nonlinearity"})

    def become_layer(self, name: str) -> None:
        self.drop_flat_weights()
        super().become_layer(name)

    def graph_template(self) -> Graph:
        graph = Graph([Port("input", "float32"), Port("lengths", "int64", optional=True)])
        graph.outputs.append(Port("output", "float32"))
        attributes = self._attributes() | {
            "batch_first": int(self.batch_first),
            "direction": "bidirectional" if self.bidirectional else "forward",
        }
        steps = "input"
        for depth in range(self.num_layers):
            initial = [f"{state}_l{depth}" for state in self.STATES]
            final = [f"final_{state}" for state in initial]
            graph.inputs += [Port(name, "float32", optional=True) for name in initial]
            graph.outputs += [Port(name, "float32") for name in final]
            inputs = [steps, "lengths", *initial, ""][:4]
            for direction in ("", "_reverse") if self.bidirectional else ("",):
                inputs += self._products(f"_l{depth}{direction}", self.proj_size > 0)
            steps = "output" if depth == self.num_layers - 1 else f"output_l{depth}"
            graph.nodes.append(Node(self.OPERATOR, inputs, [steps, *final], dict(attributes)))
        return graph

    def output_shapes(self, *inputs: Any) -> list[Sequence[Size]]:
        shape, directions = inputs[0].shape, 1 + self.bidirectional
        batch = shape[0 if self.batch_first else 1]
        widths = [self.proj_size or self.hidden_size, self.hidden_size][: len(self.STATES)]
        states = [(directions, batch, width) for width in widths]
        self._require_shapes(inputs, [(batch,), *states * self.num_layers])
        return [(*shape[:2], directions * widths[0]), *states * self.num_layers]

    @eager.compiled_only_inline
    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        states = (hx,) if len(self.STATES) == 1 else self._states_in(hx)  # spares a GRU the call
        results: Sequence[Any]
        if isinstance(input, Tensor) and input.dim() == 3:
            results = self.run_graph(input, None, *states)
            if self.batch_first:
                results = steps_outermost(results[0]), *results[1:]
        elif isinstance(input, PackedSequence):
            padded, *final = self.run_graph(*self.unpack_sequences(input), *states)
            results = self.repack_sequences(padded, input), *final
        else:
            results = self._run_unbatched(input, states)
        return results[0], results[1] if len(results) == 2 else (results[1], results[2])

    def flat_weights(self, names: Sequence[str]) -> list[Tensor]:
        device, entries = next(self.parameters()).device, list[Tensor]()
        for name in names:
            shape = self.weight_shapes.get(name) or self.own_tensor(name).shape
            entry = _FlatWeight.of_shape(shape, device)
            entry.layer, entry.listed, entry.attribute = self, names, name
            entries.append(entry)
        return entries

    def computes(self, kernel: object, settings: Sequence[object]) -> bool:
        """Whether `kernel` is what this layer runs, given the arguments that follow its weights."""
        biased, layers, dropout, training, bidirectional, *batch_first = settings
        return (
            kernel is _KERNELS[self.mode]
            and (biased, layers, bidirectional) == (self.bias, self.num_layers, self.bidirectional)
            and (dropout if training else 0) == (self.dropout if self.training else 0)
            and batch_first in ([], [self.batch_first])
        )

    def serve_kernel(self, x: Tensor, batch_sizes: Tensor | None, hx: Any) -> Sequence[Tensor]:
        """For a subclass that calls `nn.GRU.forward(self, ...)` where others use `super()`."""
        output, state = Sequences.forward(
            self, x if batch_sizes is None else PackedSequence(x, batch_sizes), hx
        )
        return output if batch_sizes is None else output.data, *self._states_in(state)

    def _run_unbatched(self, x: Tensor, states: Sequence[Any]) -> Sequence[Tensor]:
        require_tensor(self, "input", x)
        if x.dim() != 2:
            order = "batch, steps" if self.batch_first else "steps, batch"
            raise self._wrong_rank(x, f"({order}, features) or (steps, features)")
        axis = 0 if self.batch_first else 1
        output, *final = self.run_graph(x.unsqueeze(axis), None, *self._add_batch_axis(states, 1))
        return output.squeeze(axis), *(state.squeeze(1) for state in final)

    def split_inputs(self, inputs: Sequence[Any]) -> Sequence[Any]:
        x, lengths, *states = inputs
        self._require_rank(states, 3)
        layers = self.num_layers
        if layers == 1:
            return inputs
        parts = [[None] * layers if state is None else self._per_layer(state) for state in states]
        return [x, lengths, *(part[depth] for depth in range(layers) for part in parts)]

    def join_outputs(self, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if self.num_layers == 1:
            return outputs
        output, *final = outputs
        kinds = len(self.STATES)
        return [output, *(torch.cat(final[kind::kinds]) for kind in range(kinds))]

    def _per_layer(self, state: Tensor) -> Sequence[Any]:
        wanted = self.num_layers * (1 + self.bidirectional)
        if state.shape[0] != wanted:
            raise self.layer_error(
                f"the state has shape {tuple(state.shape)}. Pass one whose first size is {wanted}: "
                "the layers times the directions."
            )
        return state.chunk(self.num_layers)

    def unpack_sequences(self, packed: PackedSequence) -> tuple[Tensor, Tensor]:
        """The padded batch, in this layer's layout and the caller's order, and its lengths."""
        if packed.data.dim() != 2:
            raise self._wrong_rank(packed.data, "packed sequences of shape (steps, features) each")
        return pad_packed_sequence(packed, self.batch_first)

    def repack_sequences(self, padded: Tensor, like: PackedSequence) -> PackedSequence:
        """The inverse of `unpack_sequences`, for the output."""
        members = torch.arange(int(like.batch_sizes[0]), device="cpu")
        steps, members = (members < like.batch_sizes[:, None]).nonzero().to(padded.device).T
        if like.sorted_indices is not None:
            members = like.sorted_indices[members]
        outer, inner = (members, steps) if self.batch_first else (steps, members)
        data = padded.flatten(0, 1).index_select(0, outer * padded.shape[1] + inner)
        return PackedSequence(data, *like[1:])


class _FlatWeight(Deferred):
    """An entry of `_flat_weights`. A kernel that takes the whole list as it is runs the layer."""

    layer: Sequences
    listed: Sequence[str]  # of the whole list
    attribute: str

    def resolve(self) -> Tensor:
        values: Tensor = getattr(self.layer, self.attribute)
        return values

    @classmethod
    def compute(cls, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if function in _KERNELS.values() and not kwargs:
            is_packed = not isinstance(args[3], bool)
            x, batch_sizes, (hx, weights, *settings) = (
                (*args[:2], args[2:]) if is_packed else (args[0], None, args[1:])
            )
            first = weights[0]
            is_own = isinstance(first, _FlatWeight) and first.is_whole(weights)
            if is_own and first.layer.computes(function, settings):
                return tuple(first.layer.serve_kernel(x, batch_sizes, hx))
        return super().compute(function, args, kwargs)

    def is_whole(self, weights: Sequence[Tensor]) -> bool:
        """Whether these are the entries of this one's list, in order."""
        found = [(vars(one).get("layer"), vars(one).get("attribute")) for one in weights]
        return found == [(self.layer, name) for name in self.listed]


class GRU(Sequences, nn.GRU):
    OPERATOR = "GRU"


class LSTM(Sequences, nn.LSTM):
    OPERATOR = "LSTM"
    STATES = ("hidden", "cell")


class RNN(Sequences, nn.RNN):
    OPERATOR = "RNN"


class Cell(Recurrence, nn.RNNCellBase):
    """The graph takes the input and each of `STATES`, and gives each of `STATES`."""

    TEMPLATE_SETTINGS = frozenset({"nonlinearity"})

    def graph_template(self) -> Graph:
        final = [f"final_{state}" for state in self.STATES]
        inputs = ["input", "", *self.STATES, ""][:4] + self._products("")
        initial = [Port(name, "float32", optional=True) for name in self.STATES]
        return Graph(
            [Port("input", "float32"), *initial],
            [Port(name, "float32") for name in final],
            nodes=[Node(self.OPERATOR, inputs, final, self._attributes())],
        )

    def output_shapes(self, *inputs: Any) -> list[Sequence[Size]]:
        states: list[Sequence[Size]] = [(inputs[0].shape[0], self.hidden_size)] * len(self.STATES)
        self._require_shapes(inputs, states)
        return states

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        if isinstance(input, Tensor) and input.dim() == 2:
            if len(self.STATES) == 1:
                return self.run_graph(input, hx)[0]
            return tuple(self.run_graph(input, *self._states_in(hx)))
        require_tensor(self, "input", input)
        if input.dim() != 1:
            raise self._wrong_rank(input, "(batch, features) or (features,)")
        states = self._add_batch_axis(self._states_in(hx), 0)
        final = [state.squeeze(0) for state in self.run_graph(input.unsqueeze(0), *states)]
        return final[0] if len(final) == 1 else tuple(final)

    def split_inputs(self, inputs: Sequence[Any]) -> Sequence[Any]:
        self._require_rank(inputs[1:], 2)
        return inputs


class GRUCell(Cell, nn.GRUCell):
    OPERATOR = "GRUCell"


class LSTMCell(Cell, nn.LSTMCell):
    OPERATOR = "LSTMCell"
    STATES = ("hidden", "cell")


class RNNCell(Cell, nn.RNNCell):
    OPERATOR = "RNNCell"
