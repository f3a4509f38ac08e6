"""Takes apart the fused operators that ONNX Runtime's optimizer saves. gate8 fuses for itself."""

import numpy as np

from gate8.onnx.reader import attention, integers, layers
from gate8.onnx.reader.activations import Activation
from gate8.onnx.reader.node import Lowering, OnnxNode, Results


def _conv(node: OnnxNode) -> Results:
    name = node.attributes.pop("activation", "")
    values = node.attributes.pop("activation_params", ())
    (y,) = layers.lower_conv(node)
    if node.input(3):
        y = node.emit("Add", y, node.input(3))
    return [Activation(name, values).apply(node, y) if name else y]


def _gemm(node: OnnxNode) -> Results:
    (y,) = layers.lower_gemm(node)
    activation = Activation(node.attributes["activation"])
    for name, default in activation.parameters.items():
        activation.parameters[name] = node.attributes.get(f"activation_{name}", default)
    return [activation.apply(node, y)]


def _matmul(node: OnnxNode) -> Results:
    """`transBatch` moves the first axis behind the batch axes; `trans` then swaps the last two."""
    operands = []
    for index, side in enumerate("AB"):
        operand, shape = node.inputs[index], node.shape(index)
        moves, swaps = (node.attributes.get(f"{kind}{side}") for kind in ("transBatch", "trans"))
        if shape is None and (moves or swaps):
            equation = f"{'i...j' if moves else '...ij'}->{'...ji' if swaps else '...ij'}"
            operand = node.emit("Einsum", operand, equation=equation)
        elif shape is not None and len(shape) > 1 and (moves or swaps):
            last = len(shape) - 1
            order = [*range(1, last), 0, last] if moves else list(range(len(shape)))
            if swaps:
                order[-2:] = order[-1], order[-2]
            operand = node.emit("Transpose", operand, perm=order)
        operands.append(operand)
    if (alpha := node.attributes.get("alpha", 1.0)) != 1:
        scaled = 0 if node.is_foldable(0) else 1  # a weight takes the factor for nothing
        operands[scaled] = node.emit("Mul", operands[scaled], np.float32(alpha))
    return [node.emit("MatMul", *operands)]


def _sum(node: OnnxNode, *terms: str) -> str:
    total, *rest = filter(None, terms)
    for term in rest:
        total = node.emit("Add", total, term)
    return total


def _gelu(node: OnnxNode) -> Results:
    form = "tanh" if node.op == "FastGelu" else "none"
    return [node.emit("Gelu", _sum(node, *node.inputs), approximate=form)]


def _quick_gelu(node: OnnxNode) -> Results:
    return [node.emit("Swish", node.inputs[0], alpha=node.attributes.get("alpha", 1.702))]


def _rms_normalization(node: OnnxNode) -> Results:
    return [node.emit("RMSNormalization", *node.inputs, **node.attributes)]


def _skip_normalization(node: OnnxNode) -> Results:
    """Normalizes input + skip + bias, and also gives that sum."""
    x, skip, scale, *rest = node.inputs
    op, shift = "RMSNormalization", ""
    if node.op == "SkipLayerNormalization":
        op, shift, rest = "LayerNormalization", node.input(3), node.inputs[4:]
    total = _sum(node, x, *rest, skip)  # the bias first, where a layer can take it over
    epsilon = node.attributes.get("epsilon", 1e-12)
    return [node.emit(op, total, scale, shift, epsilon=epsilon), "", "", total]


def _embed_normalization(node: OnnxNode) -> Results:
    """Normalizes the sum of the embeddings of word, position and segment."""
    words, segments, word_table, position_table, segment_table, scale, shift = node.inputs[:7]
    positions = node.input(8) or node.emit("Range", np.int64(0), node.size(words, 1), np.int64(1))
    lookups = (words, word_table), (positions, position_table), (segments, segment_table)
    total = _sum(node, *(node.emit("Embedding", *pair) for pair in lookups if all(pair)))
    if node.input(7):
        lengths = node.emit("ReduceSum", node.input(7), [1], keepdims=0)
    else:
        lengths = node.emit("Expand", np.int32(0), node.emit("Shape", words, end=1))
    epsilon = node.attributes.get("epsilon", 1e-12)
    return [node.emit("LayerNormalization", total, scale, shift, epsilon=epsilon), lengths, total]


# By domain and name. ONNX Runtime keeps two of its own in the standard domain.
FUSED: dict[tuple[str, str], Lowering] = {
    ("", "LayerNormalization"): OnnxNode.keep,  # before opset 17 made it standard
    ("", "SimplifiedLayerNormalization"): _rms_normalization,
    ("com.microsoft", "Attention"): attention.lower_projected_attention,
    ("com.microsoft", "BiasGelu"): _gelu,
    ("com.microsoft", "DequantizeLinear"): integers.lower_dequantize,
    ("com.microsoft", "EmbedLayerNormalization"): _embed_normalization,
    ("com.microsoft", "FastGelu"): _gelu,
    ("com.microsoft", "FusedConv"): _conv,
    ("com.microsoft", "FusedGemm"): _gemm,
    ("com.microsoft", "FusedMatMul"): _matmul,
    ("com.microsoft", "Gelu"): _gelu,
    ("com.microsoft", "MultiHeadAttention"): attention.lower_multi_head_attention,
    ("com.microsoft", "QuantizeLinear"): integers.lower_quantize,
    ("com.microsoft", "QuickGelu"): _quick_gelu,
    ("com.microsoft", "SkipLayerNormalization"): _skip_normalization,
    ("com.microsoft", "SkipSimplifiedLayerNormalization"): _skip_normalization,
}
