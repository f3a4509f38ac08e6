"""Arithmetic and branches on free sizes give PyTorch's results at every size, or a refusal."""

import math

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional

import gate8
from exporting import Net, assert_agrees, shapes_of
from gate8.graph import Graph

pytestmark = pytest.mark.filterwarnings("error::gate8.QuantizationWarning")


def operators_in(model):
    return [node.op for node in Graph.of(model.engine).nodes]


def whole_hops(net, x):
    samples = x.shape[-1]
    padded = functional.pad(x, (0, int(np.ceil(samples / 16) * 16) - samples))
    return net.up(net.down(padded))[..., :samples]


def hops_in_a_tensor(net, x):
    missing = (x.size(-1) / net.hop).ceil().long() * net.hop - x.size(-1)
    return net.down(functional.pad(x, (missing, 0)))


def frames_by_strides(_, x):
    x = functional.pad(x, (0, 4))
    count, (*outer, step) = (x.size(-1) - 4) // 2 + 1, x.stride()
    return x.as_strided((*x.shape[:2], count, 4), (*outer, 2 * step, step))


ARITHMETIC = {
    "whole hops": whole_hops,
    "hops in a tensor": hops_in_a_tensor,
    "strides": frames_by_strides,
    "a share": lambda _, x: x[..., : math.ceil(x.size(-1) * 0.3)],
    "a power of two": lambda _, x: x.new_ones(2 ** math.ceil(math.log2(x.size(-1)))),
    "a float range": lambda _, x: torch.arange(0, x.size(-1) * 0.1, 0.1) / 100,
    "sections": lambda _, x: x.tensor_split(3, -1),
    "the last frame": lambda _, x: x[len(x) - 1, :, x.size(2) - 1],
    "a list of sizes": lambda _, x: torch.tensor([*x.shape]) + torch.LongTensor([len(x)]),
    "windows": lambda _, x: (torch.hann_window(x.size(2)), torch.hamming_window(x.size(2), False)),
    "a quantile": lambda _, x: x.quantile(0.3, -1) * math.pow(x.size(2), -0.5),
    "a filled diagonal": lambda _, x: (x[0].T @ x[0]).fill_diagonal_(0),
    "taps for each channel": lambda _, x: (
        functional.conv1d(x, torch.ones(x.size(1), 1, 1).lgamma() + 1, groups=x.size(1))
        + torch.ones(2, 1)
    ),
    "searches": lambda _, x: (
        x.median(),
        torch.isin(x.long(), torch.tensor([0, 2])),
        torch.searchsorted(torch.linspace(-1, 1, 5), x),
    ),
    "a pool inside a function": lambda _, x: functional.local_response_norm(x, 2),
    "to a size": lambda _, x: functional.interpolate(x, 100),
    "nearest": lambda _, x: functional.interpolate(x, scale_factor=1.7),
    "nearest, 41 times": lambda _, x: functional.interpolate(x, scale_factor=41),
    "nearest-exact": lambda _, x: functional.interpolate(x, 37, mode="nearest-exact"),
    "linear": lambda _, x: functional.interpolate(x, scale_factor=1.1, mode="linear"),
    "corners": lambda _, x: functional.interpolate(x, None, 1.5, "linear", True),
}


@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic_on_sizes_holds_at_every_length(name):
    layers = {"down": nn.Conv1d(2, 3, 16, 16), "up": nn.ConvTranspose1d(3, 2, 16, 16)}
    module = Net(ARITHMETIC[name], hop=torch.tensor(16), **layers)
    exported = gate8.export(module, torch.randn(1, 2, 20))
    for length in [*range(1, 130), 1000, 3001]:
        assert_agrees(exported, module, torch.randn(1 + length % 2, 2, length), tolerance=5e-4)


def test_a_running_sum_and_the_tail_of_erfc_keep_their_digits():
    module = Net(lambda _, x: (x.cumsum(0), x.erfc()))
    x = torch.linspace(-4, 9, 100_000)
    sums, tails = gate8.export(module, x[:9])(x)
    assert np.array_equal(sums, x.cumsum(0))
    np.testing.assert_allclose(tails, x.double().erfc(), rtol=1e-5)


def test_float64_is_not_dropped_in_silence():
    module = Net(lambda _, seconds: (seconds.double() - 1.7e9).float())
    with pytest.warns(gate8.QuantizationWarning, match=r"test_sizes\.py:\d+ .*float64"):
        gate8.export(module, torch.tensor([0, 1000]))


def pads_to_even(net, x):
    if x.size(1) % 2:
        x = functional.pad(x, (0, 0, 0, 1))
    return net.gru(x.reshape(len(x), -1, 2, 4).mean(2))[0]


def one_frame_apart(net, x):
    return net.step(x) if x.shape[:2] == (1, 1) else net.gru(x)[0]


def two_limits(net, x):
    if len(x) > 2 and x.size(1) > 100:
        x = x[:, -100:]
    return net.gru(x)[0]


@pytest.mark.parametrize("forward", [pads_to_even, one_frame_apart, two_limits])
def test_every_side_of_a_branch_on_sizes_is_stored(forward, tmp_path):
    layers = {"gru": nn.GRU(4, 4, batch_first=True), "step": nn.Linear(4, 4)}
    module = gate8.quantize(Net(forward, **layers))
    exported = gate8.export(module, torch.randn(1, 1, 4))
    assert operators_in(exported).count("GRU") == 1
    exported.export_onnx(tmp_path / "model.onnx", exact=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for batch, length in [(1, 1), (1, 2), (2, 1), (3, 100), (3, 101), (2, 333), (5, 334)]:
        x = torch.randn(batch, length, 4)
        assert_agrees(exported, module, x)
        assert np.array_equal(session.run(None, {"x": x.numpy()})[0], exported(x))


def test_each_level_of_a_u_net_may_pad_by_itself():
    def forward(net, x):
        for _ in range(4):
            if x.size(2) % 2:
                x = functional.pad(x, (0, 1))
            x = net.down(x)
        return x

    module = Net(forward, down=nn.Conv1d(2, 2, 2, 2))
    exported = gate8.export(module, torch.randn(1, 2, 64))
    assert operators_in(exported).count("Conv") == 4
    for length in range(1, 100):
        assert_agrees(exported, module, torch.randn(2, 2, length))


def test_a_branch_on_a_size_in_a_tensor_is_followed():
    module = Net(lambda net, x: x * 2 if x.size(1) * net.rate < 7 else x, rate=torch.tensor(0.5))
    exported = gate8.export(module, torch.randn(1, 100))
    for length in (1, 13, 14, 1000):
        assert_agrees(exported, module, torch.randn(2, length))


def test_a_branch_on_equal_lengths_keeps_them_apart():
    def forward(_, x, y):
        if x.size(1) != y.size(1):
            y = functional.interpolate(y[None], x.size(1))[0]
        return x + y

    exported = gate8.export(Net(forward), (torch.randn(2, 5), torch.randn(2, 5)))
    for lengths in [(5, 5), (9, 4), (4, 9), (30, 30)]:
        assert_agrees(exported, Net(forward), *(torch.randn(3, n) for n in lengths))


def test_sizes_that_the_model_asserts_equal_share_a_name():
    def forward(_, x, y):
        assert len(x) == len(y)
        return x * 2, y * 3

    exported = gate8.export(Net(forward), (torch.randn(2, 1), torch.randn(2, 1)))
    assert [shape[0] for shape in shapes_of(exported.inputs).values()] == ["batch", "batch"]


def test_a_branch_that_changes_nothing_leaves_nothing():
    module = Net(lambda _, x: (x.contiguous() if x.size(1) > 50 else x).relu())
    assert operators_in(gate8.export(module, torch.randn(2, 20))) == ["Relu"]


def test_a_side_that_cannot_be_exported_is_refused_when_it_comes(tmp_path):
    def forward(_, x):
        if x.size(1) > 100:
            return x.lgamma()
        return x * 2

    gate8.export(Net(forward), torch.randn(2, 20)).save(tmp_path / "model.g8")
    exported = gate8.load(tmp_path / "model.g8")
    assert_agrees(exported, Net(forward), torch.randn(3, 100))
    refusal = r"test_sizes\.py:\d+ \(`if x.size\(1\) > 100:`\).* 100 >= x.shape\[1\]"
    with pytest.raises(gate8.Error, match=refusal):
        exported(torch.randn(3, 101))
    with pytest.raises(gate8.Error, match=refusal):
        exported.export_c(tmp_path / "firmware", shapes={"x": (1, 101)})
    assert __file__.encode() not in exported.to_bytes()


def test_giving_up_on_the_other_sides_is_a_warning_whose_cure_works():
    def forward(_, x):
        for length in range(30, 40):
            if x.size(1) == length:
                return x.lgamma()
        return x * 3 if x.size(1) == 50 else x * 2

    with pytest.warns(gate8.QuantizationWarning, match=r"test_sizes\.py.* 8 sides .*not tried"):
        exported = gate8.export(Net(forward), torch.randn(2, 20))
    with pytest.raises(gate8.Error, match="== 50.*export again with an example that has them"):
        exported(torch.randn(2, 50))
    with pytest.warns(gate8.QuantizationWarning, match="not tried"):
        exported = gate8.export(Net(forward), torch.randn(2, 50))
    assert_agrees(exported, Net(forward), torch.randn(3, 50))
    with pytest.raises(gate8.Error, match="lgamma|shapes="):
        gate8.export(Net(forward), torch.randn(2, 30))


def test_the_elements_of_a_size_stay_free():
    def forward(_, x):
        return x.reshape(x.shape[:-1].numel(), 4) / x.size().numel() + x.numel() - torch.numel(x)

    exported = gate8.export(Net(forward), torch.randn(2, 5, 4))
    for shape in [(1, 1, 4), (3, 70, 4)]:
        assert_agrees(exported, Net(forward), torch.randn(shape))


def test_a_squeeze_that_would_change_the_result_is_refused_at_size_one():
    module = Net(lambda _, x: x.squeeze().sum(0))
    exported = gate8.export(module, torch.randn(2, 3))
    assert_agrees(exported, module, torch.randn(5, 4))
    with pytest.raises(gate8.Error, match=r"squeeze.* x.shape\[0\] != 1"):
        exported(torch.randn(1, 4))
