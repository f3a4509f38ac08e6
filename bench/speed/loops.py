"""Recurrences that are written as loops: against ONNX Runtime on the same loop, and `nn.LSTM`."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx
import torch
from torch import Tensor, nn

import gate8
from bench import published

from . import peers
from .timing import Call, Row, side_by_side

WIDTH, STEPS = 256, 200


class HandWrittenLstm(nn.Module):
    """With `normalized`, the gates' sums and the cell each pass through a layer norm."""

    def __init__(self, normalized: bool) -> None:
        super().__init__()
        self.from_input, self.from_hidden = (nn.Linear(WIDTH, 4 * WIDTH) for _ in range(2))
        self.gate_norm = nn.LayerNorm(4 * WIDTH) if normalized else nn.Identity()
        self.cell_norm = nn.LayerNorm(WIDTH) if normalized else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        hidden, cell = torch.zeros(x.shape[1:]), torch.zeros(x.shape[1:])
        outputs = []
        for t in range(x.size(0)):
            sums = self.gate_norm(self.from_input(x[t]) + self.from_hidden(hidden))
            admit, forget, candidate, emit = sums.chunk(4, 1)
            cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
            hidden = emit.sigmoid() * self.cell_norm(cell).tanh()
            outputs.append(hidden)
        return torch.stack(outputs)


# The operators and the order of gates that Keras 3 gives a GRU, by way of tf2onnx.
_KERAS_GRU = f"""
<ir_version: 8, opset_import: ["" : 15]>
gru (float[1, {STEPS}, {WIDTH}] input0) => (float[{STEPS}, 1, {WIDTH}] y) {{
    frames = Transpose<perm = [1, 0, 2]>(input0)
    last, y = Loop(steps, true, zeros) <body = step (int64 t, bool going, float[1, {WIDTH}] h)
            => (bool again, float[1, {WIDTH}] next, float[1, {WIDTH}] item) {{
        x = Gather(frames, t)
        x_product = MatMul(x, kernel)
        x_sums = Add(x_product, input_bias)
        x_z, x_r, x_n = Split<axis = -1>(x_sums)
        h_product = MatMul(h, recurrent_kernel)
        h_sums = Add(h_product, recurrent_bias)
        h_z, h_r, h_n = Split<axis = -1>(h_sums)
        z_sums = Add(x_z, h_z)
        z = Sigmoid(z_sums)
        r_sums = Add(x_r, h_r)
        r = Sigmoid(r_sums)
        reset = Mul(r, h_n)
        n_sums = Add(x_n, reset)
        n = Tanh(n_sums)
        rest = Sub(one, z)
        kept = Mul(z, h)
        new = Mul(rest, n)
        next = Add(kept, new)
        item = Identity(next)
        again = Identity(going)
    }}>
}}
"""


def keras_gru() -> bytes:
    """An ONNX file with random weights."""
    random = np.random.default_rng(0)
    shapes = dict.fromkeys(("kernel", "recurrent_kernel"), (WIDTH, 3 * WIDTH))
    shapes |= dict.fromkeys(("input_bias", "recurrent_bias"), (1, 3 * WIDTH))
    constants = {name: np.float32(random.normal(0, 0.05, shape)) for name, shape in shapes.items()}
    fixed = {"steps": STEPS, "true": True, "one": np.float32(1), "zeros": np.zeros((1, WIDTH), "f")}
    model = onnx.parser.parse_model(_KERAS_GRU)
    for name, value in (constants | fixed).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return bytes(model.SerializeToString())


def _onnx_runtime(model: bytes, x: Tensor) -> dict[str, Call]:
    files = {"ONNX Runtime float32": model, "ONNX Runtime int8": peers.quantized_by_ort(model)}
    feed = {"input0": x.numpy()}
    return {name: partial(published.ort_session(f).run, None, feed) for name, f in files.items()}


def _exported(module: nn.Module, x: Tensor) -> Call:
    return partial(gate8.export(gate8.quantize(module), (x,)), x.numpy())


def loops(wanted: str) -> Iterator[Row]:
    torch.manual_seed(0)
    x = torch.randn(STEPS, 1, WIDTH)
    for name, normalized in (("hand-written LSTM", False), ("LSTM with layer norm", True)):
        if wanted in name:
            module = HandWrittenLstm(normalized).eval()
            ours = {"dynamic": _exported(module, x)}
            scripted = peers.to_onnx(torch.jit.script(module), (x,))
            yield side_by_side(name, ours, _onnx_runtime(scripted, x), rounds=21)
            layer = {"gate8's nn.LSTM": _exported(nn.LSTM(WIDTH, WIDTH), x)}
            yield side_by_side(f"{name}, beside the layer", ours, layer, rounds=21)
    if wanted in (name := "Keras GRU"):
        file, x = keras_gru(), x.reshape(1, STEPS, WIDTH)
        ours = {"dynamic": partial(gate8.quantize(onnx.load_from_string(file)), x.numpy())}
        yield side_by_side(name, ours, _onnx_runtime(file, x), rounds=21)
