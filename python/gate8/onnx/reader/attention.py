"""Lowers attention to products and a softmax: ONNX's operator, and ONNX Runtime's two."""

from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto

from gate8.errors import Error
from gate8.onnx.reader.node import OnnxNode, Results

_NEVER = np.float32(-np.inf)


@dataclass
class _Attention:
    """Operands of shape [batch, heads, length, size], and what is added to their scores."""

    node: OnnxNode
    query: str
    key: str
    value: str
    biases: list[str] = field(default_factory=list)

    def positions(self, operand: str) -> str:
        """0, 1, ... along an operand's length."""
        return self.node.emit("Range", np.int64(0), self.node.size(operand, 2), np.int64(1))

    def allow(self, condition: str, otherwise: np.float32 = _NEVER) -> None:
        """Masks the scores where `condition` is false."""
        self.biases.append(self.node.emit("Where", condition, np.float32(0), otherwise))

    def allow_first(self, lengths: str, otherwise: np.float32 = _NEVER) -> None:
        """Masks the keys past each sequence's length."""
        ends = self.node.emit("Reshape", self.node.cast(lengths, "int64"), [-1, 1, 1, 1])
        self.allow(self.node.emit("Less", self.positions(self.key), ends), otherwise)

    def allow_window(self, offset: str, before: int, after: int) -> None:
        """Query i, at position `offset` + i, sees so many keys on each side; -1 is all."""
        emit = self.node.emit
        queries = emit("Add", emit("Unsqueeze", self.positions(self.query), [1]), offset)
        ahead = emit("Sub", self.positions(self.key), queries)
        if after >= 0:
            self.allow(emit("LessOrEqual", ahead, np.int64(after)))
        if before >= 0:
            self.allow(emit("GreaterOrEqual", ahead, np.int64(-before)))

    def stages(self, scale: float | None, cap: float = 0) -> list[str]:
        """The scores: as multiplied, capped, masked, and as probabilities."""
        node, emit = self.node, self.node.emit
        root = emit("Sqrt", node.cast(node.size(self.query, 3), "float32"))
        query = emit("Mul", self.query, np.float32(scale) if scale else emit("Reciprocal", root))
        capped = scores = emit("MatMul", query, emit("Transpose", self.key, perm=[0, 1, 3, 2]))
        if cap > 0:
            capped = emit(
                "Mul", emit("Tanh", emit("Div", scores, np.float32(cap))), np.float32(cap)
            )
        if not self.biases:
            return [scores, capped, capped, emit("Softmax", capped, axis=-1)]
        bias = emit("Sum", *self.biases)
        masked = emit("Add", capped, bias)
        sees_nothing = emit("Equal", emit("ReduceMax", bias, [-1]), _NEVER)
        probabilities = emit("Where", sees_nothing, np.float32(0), emit("Softmax", masked, axis=-1))
        return [scores, capped, masked, probabilities]


def _split_heads(node: OnnxNode, x: str, heads: int) -> str:
    return node.emit("Transpose", node.emit("Reshape", x, [0, 0, heads, -1]), perm=[0, 2, 1, 3])


def _join_heads(node: OnnxNode, x: str) -> str:
    return node.emit("Reshape", node.emit("Transpose", x, perm=[0, 2, 1, 3]), [0, 0, -1])


def _repeat_heads(node: OnnxNode, x: str, query: str) -> str:
    """Each head of keys or values serves a run of the query's heads."""
    heads = node.size(query, 1)
    run = node.emit("Div", heads, node.size(x, 1))
    picks = node.emit("Div", node.emit("Range", np.int64(0), heads, np.int64(1)), run)
    return node.emit("Gather", x, picks, axis=1)


def _additive_mask(node: OnnxNode, keys: str) -> str:
    """Input 3 as floats. One that is shorter than the keys masks the rest."""
    mask, dtype = node.input(3), node.dtype(3)
    if dtype is None:
        raise Error("the type of its mask is unknown")
    if dtype == "bool":
        mask = node.emit("Where", mask, np.float32(0), _NEVER)
    missing = node.emit(
        "Sub", node.emit("Shape", keys, start=2, end=3), node.emit("Shape", mask, start=-1)
    )
    pads = node.emit("Concat", [0], missing, axis=0)
    return node.emit("Pad", node.emit("Cast", mask, to=TensorProto.FLOAT), pads, _NEVER, [-1])


def lower_attention(node: OnnxNode) -> Results:
    """ONNX's Attention."""
    setting, (query, key, value) = node.attributes.get, node.inputs[:3]
    shape = node.shape(0)
    is_flat = bool(setting("q_num_heads")) if shape is None else len(shape) == 3
    if is_flat:
        if not setting("q_num_heads") or not setting("kv_num_heads"):
            raise Error("malformed: inputs of three axes need q_num_heads and kv_num_heads")
        query = _split_heads(node, query, node.attributes["q_num_heads"])
        key, value = (_split_heads(node, x, node.attributes["kv_num_heads"]) for x in (key, value))
    offset = node.value(np.int64(0))
    if node.input(4):
        offset = node.size(node.input(4), 2)
        key = node.emit("Concat", node.input(4), key, axis=2)
        value = node.emit("Concat", node.input(5), value, axis=2)

    heads = [(node.shape(at) or (None, None))[1] for at in (0, 1)]
    if is_flat:
        heads = [setting("q_num_heads"), setting("kv_num_heads")]
    attention = _Attention(node, query, key, value)
    if heads[0] is None or heads[0] != heads[1]:
        attention.key, attention.value = (_repeat_heads(node, x, query) for x in (key, value))
    if node.input(3):
        attention.biases.append(_additive_mask(node, key))
    if node.input(6):
        attention.allow_first(node.input(6))
        lengths = node.emit("Reshape", node.input(6), [-1, 1, 1, 1])
        offset = node.emit("Sub", lengths, node.size(query, 2))
    after = 0 if setting("is_causal") else setting("right_window_size", -1)
    attention.allow_window(offset, setting("left_window_size", -1), after)

    stages = attention.stages(setting("scale"), setting("softcap", 0))
    if not 0 <= (shown := setting("qk_matmul_output_mode", 0)) < len(stages):
        raise Error(f"qk_matmul_output_mode={shown} is not supported")
    y = node.emit("MatMul", stages[-1], attention.value)
    return [_join_heads(node, y) if is_flat else y, key, value, stages[shown]]


def _attend_as_onnx_runtime(node: OnnxNode, parts: list[str], *, mask: int, bias: int) -> Results:
    """`parts` are [batch, length, heads * size]. `mask` and `bias` are the indices of inputs."""
    if node.attributes.get("do_rotary") or any(node.proto.output[1:]):
        raise Error("rotary positions and a cache are not supported")
    heads = node.attributes["num_heads"]
    query, key, value = (_split_heads(node, part, heads) for part in parts)
    attention = _Attention(node, query, key, value, list(filter(None, [node.input(bias)])))
    penalty = np.float32(node.attributes.get("mask_filter_value", -10000))
    if node.input(mask) and node.rank(mask) == 1:
        # A vector that also holds starts does not fit this shape, and is refused when it runs.
        batch = node.emit("Shape", query, end=1)
        attention.allow_first(node.emit("Reshape", node.input(mask), batch), penalty)
    elif node.input(mask):
        if node.rank(mask) > 3:
            raise Error("a mask of four axes is not supported")
        flags = node.emit("Unsqueeze", node.input(mask), [1, 2] if node.rank(mask) == 2 else [1])
        attention.allow(node.emit("Greater", flags, np.int32(0)), penalty)
    if node.attributes.get("unidirectional"):
        attention.allow_window(node.value(np.int64(0)), -1, 0)
    probabilities = attention.stages(node.attributes.get("scale"))[-1]
    return [_join_heads(node, node.emit("MatMul", probabilities, value))]


def lower_projected_attention(node: OnnxNode) -> Results:
    """com.microsoft's Attention, which projects its input to queries, keys and values."""
    if node.input(4) or any(node.inputs[6:]):
        raise Error("a cache is not supported")
    projected = node.emit("MatMul", node.inputs[0], node.inputs[1])
    if node.input(2):
        projected = node.emit("Add", projected, node.input(2))
    if sizes := node.attributes.get("qkv_hidden_sizes"):
        parts = node.emit_many("Split", 3, projected, sizes, axis=-1)
    else:
        parts = node.emit_many("Split", 3, projected, axis=-1, num_outputs=3)
    return _attend_as_onnx_runtime(node, parts, mask=3, bias=5)


def lower_multi_head_attention(node: OnnxNode) -> Results:
    """com.microsoft's MultiHeadAttention."""
    if not node.input(2) or len(node.shape(1) or range(3)) != 3 or any(node.inputs[6:]):
        raise Error("packed inputs and a cache are not supported")
    # This Transpose changes nothing, but refuses another rank where shape inference cannot tell.
    parts = [node.emit("Transpose", part, perm=[0, 1, 2]) for part in node.inputs[:3]]
    if node.input(3):
        sizes = node.emit("Concat", *(node.emit("Shape", x, start=2) for x in parts), axis=0)
        biases = node.emit_many("Split", 3, node.input(3), sizes)
        parts = [node.emit("Add", *pair) for pair in zip(parts, biases, strict=True)]
    return _attend_as_onnx_runtime(node, parts, mask=4, bias=5)
