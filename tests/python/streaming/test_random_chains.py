"""Random chains of operators give the whole clip's bits as a stream, or are refused."""

import numpy as np
import pytest

import gate8
from comparing import assert_same_bits
from gate8.graph import Port
from gate8.graph.builder import GraphBuilder
from gate8.graph.loops import Scanned, begin_loop
from streams import streamed

CHANNELS = 4
END = 2**63 - 1


class Chain(GraphBuilder):
    """Each step takes and returns a value of shape (batch, CHANNELS, time)."""

    def __init__(self, seed):
        super().__init__()
        self.random = np.random.default_rng(seed)
        self.steps = []

    def op(self, op, *inputs, outputs=1, **attributes):
        names = [x if isinstance(x, str) else self.add_constant("c", np.asarray(x)) for x in inputs]
        made = self.add_node(op, names, [op] * outputs, attributes, name=op)
        return made[0] if outputs == 1 else made

    def pick(self, low, high):
        return int(self.random.integers(low, high + 1))

    def floats(self, *shape):
        return self.random.normal(0, 0.4, shape).astype(np.float32)

    def length(self, x):
        return self.op("Gather", self.op("Shape", x), [2])

    def pad(self, x):
        mode = str(self.random.choice(["constant", "constant", "reflect", "edge"]))
        fill = np.float32(self.random.choice([0, 0, -1.5]))
        pads = [0, 0, self.pick(-2, 4), 0, 0, self.pick(-2, 4)]
        return self.op("Pad", x, pads, fill, mode=mode)

    def pad_to_a_multiple(self, x):
        missing = self.op("Mod", self.op("Neg", self.length(x)), [self.pick(2, 3)])
        return self.op("Pad", x, self.op("Concat", [0] * 5, missing, axis=0))

    def crop(self, x):
        end = int(self.random.choice([END, -1, -3]))
        return self.op("Slice", x, [self.pick(0, 2)], [end], [2], [self.pick(1, 2)])

    def conv(self, x):
        mode = str(self.random.choice(["zeros", "zeros", "reflect", "edge"]))
        group = int(self.random.choice([1, CHANNELS]))
        weight = self.floats(CHANNELS, self.pick(1, 4), CHANNELS // group)
        shape = {"strides": self.pick(1, 3), "dilations": self.pick(1, 2), "group": group}
        if self.pick(0, 5):
            shape["pads"] = [self.pick(0, 4), self.pick(0, 3)]
        else:
            shape["auto_pad"] = "SAME_UPPER"
        return self.op("Conv", x, weight, "", self.floats(CHANNELS), pad_mode=mode, **shape)

    def transposed_conv(self, x):
        weight, stride = self.floats(CHANNELS, self.pick(1, 5), CHANNELS), self.pick(1, 3)
        shape = {
            "pads": [self.pick(0, 2), self.pick(0, 2)],
            "output_padding": self.pick(0, stride - 1),
        }
        return self.op(
            "ConvTranspose", x, weight, "", self.floats(CHANNELS), strides=stride, **shape
        )

    def pool(self, x):
        size = self.pick(2, 4)
        shape = {
            "kernel_shape": size,
            "strides": self.pick(1, 3),
            "pads": [self.pick(0, size // 2)] * 2,
        }
        if self.pick(0, 1):
            return self.op("MaxPool", x, ceil_mode=self.pick(0, 1), **shape)
        return self.op("AveragePool", x, count_include_pad=1, **shape)

    def transform(self, x):
        size, step = int(self.random.choice([4, 6, 8])), self.pick(1, 4)
        bins = self.op("DFT", self.op("Frames", x, size, step, axis=2), size, onesided=1)
        frames = self.op("DFT", self.op("Tanh", bins), size, onesided=1, inverse=1)
        return self.op("OverlapAdd", frames, step)

    def recurrent(self, x):
        kind, gates = [("GRU", 3), ("LSTM", 4), ("RNN", 1)][self.pick(0, 2)]
        sizes = self.op(
            "Concat", [1], self.op("Gather", self.op("Shape", x), [0]), [CHANNELS], axis=0
        )
        first = self.op("Expand", self.floats(CHANNELS), sizes) if self.pick(0, 1) else ""
        products = [
            self.floats(gates * CHANNELS, CHANNELS),
            "",
            self.floats(gates * CHANNELS),
            "",
            "",
        ]
        steps = self.op(kind, self.op("Transpose", x, perm=[2, 0, 1]), "", first, "", *products * 2)
        return self.op("Transpose", steps, perm=[1, 2, 0])

    def loop(self, x, axis=2):
        """A leaky sum that also counts its steps."""
        first = self.op(
            "Expand", np.float32(0.5), self.op("Shape", self.op("ReduceMax", x, [axis], keepdims=0))
        )
        loop = begin_loop(self, initial=[first], sequences=[Scanned(x, axis)])
        leaked = self.op("Mul", loop.current[0], self.op("Cos", self.op("Cast", loop.step, to=1)))
        total = self.op("Add", leaked, loop.slices[0])
        return loop.end(following=[total], items=[Scanned(total, axis)]).stacks[0]

    def loop_over_channels(self, x):
        return self.loop(x, 1)

    def running_mean(self, x):
        count = self.op("Range", 1, self.op("Add", self.op("Squeeze", self.length(x)), 1), 1)
        total = self.op("CumSum", x, 2, exclusive=self.pick(0, 1), wide=self.pick(0, 1))
        return self.op("Div", total, self.op("Cast", count, to=1))

    def residual(self, x):
        before = self.pick(0, 4)
        branch = self.op("Conv", x, self.floats(CHANNELS, 5, CHANNELS), pads=[before, 4 - before])
        return self.op("Add", self.op("Sigmoid", branch), x)

    def interleave(self, x):
        parts = [self.op("Unsqueeze", part, [3]) for part in (x, self.residual(x))]
        return self.op("Reshape", self.op("Concat", *parts, axis=3), [0, CHANNELS, -1])

    def across_channels(self, x):
        rows = self.op("Reshape", self.op("Transpose", x, perm=[0, 2, 1]), [-1, CHANNELS])
        sizes = self.op("Concat", [-1], self.length(x), [CHANNELS], axis=0)
        back = self.op("Reshape", self.op("Softmax", rows), sizes)
        return self.op(
            "Sub", self.op("Transpose", back, perm=[0, 2, 1]), self.op("ReduceMax", x, [1])
        )

    def limiter(self, x):
        """Idle on a quiet clip."""
        peak = self.op("ReduceMax", self.op("Abs", x), [2])
        return self.op("Div", x, self.op("Max", peak, np.float32(50)))

    def last_frames(self, x):
        """Idle on a short clip."""
        return self.op("Slice", x, [-100], [END], [2])

    STREAMABLE = (
        *(pad, pad_to_a_multiple, crop, conv, conv, transposed_conv, pool, transform, recurrent),
        *(loop, loop_over_channels, running_mean, residual, interleave, across_channels),
    )
    WHOLE_CLIP = (limiter, last_frames)

    def model(self):
        x = self.fresh("x")
        self.graph.inputs.append(Port(x, "float32", ("batch", CHANNELS, "time")))
        for _ in range(self.pick(1, 5)):
            choices = self.STREAMABLE if self.pick(0, 30) else self.WHOLE_CLIP
            self.steps.append(choices[self.pick(0, len(choices) - 1)])
            x = self.steps[-1](self, x)
        self.graph.outputs.append(Port("y", "float32", ("batch", CHANNELS, None), x))
        last = self.op("Gather", x, -1, axis=2)
        if not self.pick(0, 3):
            self.graph.outputs.append(Port("last", "float32", ("batch", CHANNELS), last))
        return gate8.Model(self.graph.build())


def check_chain(seed):
    """Returns whether the chain streams."""
    chain = Chain(seed)
    whole = chain.model()
    if seed % 2:
        whole = gate8.quantize(whole)
    if any(step in Chain.WHOLE_CLIP for step in chain.steps):
        with pytest.raises(gate8.Error, match="future frames"):
            gate8.load(whole.to_bytes(), carry=True)
        return False
    model = gate8.load(whole.to_bytes(), carry=True)
    frames = model.chunk * (400 // model.chunk + 2)
    clip = 100 * chain.floats(2, CHANNELS, frames + model.chunk)
    lengths = [frames, frames + chain.pick(0, model.chunk - 1)]
    for length in lengths:
        part = clip[..., :length]
        try:
            result = model(part)
        except gate8.Error as error:
            assert length % model.chunk and "multiples" in str(error)
            continue
        assert_same_bits(whole(part), result)
        sizes = model.chunk * chain.random.choice([1, 1, 1, 2, 3, 11], 9)
        assert_same_bits(whole.run(part)["y"], streamed(model, part, sizes, axis=2))
    return True


@pytest.mark.filterwarnings("ignore::gate8.QuantizationWarning")
@pytest.mark.parametrize("first", range(0, 400, 100))
def test_a_chain_gives_the_bits_of_the_whole_clip_or_is_refused(first):
    assert sum(check_chain(seed) for seed in range(first, first + 100)) > 75
