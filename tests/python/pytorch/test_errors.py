"""A mistake gets a message that names the layer and the cure."""

import copy
import io
from collections import OrderedDict

import pytest
import torch
from torch import nn
from torch.ao.quantization import quantize_dynamic

import gate8
from exporting import Net

X = torch.randn(5, 2, 8)


def named(layer):
    return nn.Sequential(OrderedDict(culprit=layer))


@pytest.mark.parametrize("start", [gate8.quantize, gate8.prepare_qat])
@pytest.mark.parametrize(
    ("layer", "inputs", "message"),
    [
        (nn.GRU(8, 8), [X.double()], r"float32, not torch.float64.*\.float\(\)"),
        (nn.GRU(8, 8), [X.bfloat16()], r"\.float\(\)"),
        (nn.GRU(8, 8), [X.to("meta")], r'on meta.*\.to\("cpu"\)'),
        (nn.GRU(8, 8), [X.numpy()], "must be a tensor"),
        (nn.GRU(9, 8), [X], "9"),
        (nn.GRU(8, 8), [X[None]], r"steps, batch, features"),
        (nn.GRU(8, 8), [X, torch.zeros(2, 8)], "3 axes"),
        (nn.GRU(8, 8), [X, torch.zeros(1, 3, 8)], "3"),
        (nn.GRU(8, 8, 2), [X, torch.zeros(1, 2, 8)], "first size is 2"),
        (nn.LSTM(8, 8), [X, torch.zeros(1, 2, 8)], r"Pass \(hidden, cell\)"),
        (nn.GRUCell(8, 8), [X], r"\(batch, features\)"),
        (nn.GRUCell(8, 8), [X[0], (X[0], X[0])], "must be a tensor"),
        (nn.Linear(9, 8), [X], "9"),
        (nn.Linear(8, 8), [None], "must be a tensor"),
        (nn.Linear(8, 8), [X[0].to_sparse()], "dense"),
        (nn.Conv1d(9, 8, 3), [X], "9"),
        (nn.ConvTranspose1d(2, 8, 3), [X, [99]], "output_size"),
        (nn.Embedding(4, 16), [X], r"\.long\(\)"),
        (nn.Embedding(4, 16), [torch.tensor([1, 4])], "4"),
        (nn.Embedding(4, 16), [torch.tensor([-1])], "-1"),
        (nn.EmbeddingBag(4, 16), [torch.tensor([[1, 4]])], "4"),
    ],
)
def test_bad_input(start, layer, inputs, message):
    culprit = start(named(layer)).culprit
    for _ in range(2):  # the second call finds the engine built
        with pytest.raises(gate8.Error, match=f"^culprit.*{message}"):
            culprit(*inputs)


@pytest.mark.parametrize("start", [gate8.quantize, gate8.prepare_qat])
@pytest.mark.parametrize(
    ("build", "calibration", "message"),
    [
        (lambda: nn.Linear(8, 8).double(), None, r"culprit.*model\.float\(\)"),
        (lambda: nn.Linear(8, 8, device="meta"), [X], "culprit is on meta"),
        (lambda: nn.LazyLinear(8), None, "culprit is lazy"),
        (lambda: gate8.quantize(nn.Linear(8, 8)), None, "quantized already"),
        (lambda: gate8.prepare_qat(nn.Linear(8, 8)), None, "gate8.convert"),
        (lambda: quantize_dynamic(nn.Sequential(nn.Linear(8, 8))), None, "culprit.0.*torch.ao"),
        (lambda: nn.Linear(8, 8), [], "empty"),
        (lambda: nn.Linear(8, 8), [X, X / 0], "culprit.*input 1.*NaN or infinity"),
        (lambda: nn.Linear(9, 8), [X], "culprit.*input 0"),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:torch.quantize_per_tensor")
def test_bad_model_or_calibration(start, build, calibration, message):
    with pytest.raises(gate8.Error, match=message):
        start(named(build()), calibration)


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_backward_pass_through_a_quantized_layer(needs_gradient):
    output = gate8.quantize(named(nn.Linear(8, 8)))(X.clone().requires_grad_(needs_gradient))
    with pytest.raises(gate8.Error, match="^culprit.*prepare_qat"):
        output.relu_().sum().backward()


def test_quantized_layer_keeps_its_dtype_device_and_weight():
    small = gate8.quantize(named(nn.Linear(8, 8)))
    before = small(X)
    for change in (small.half, small.double, lambda: small.to("meta")):
        with pytest.raises(gate8.Error, match="^culprit.*float32 on the CPU"):
            change()
    with pytest.raises(gate8.Error, match="^culprit.*float model"):
        small.culprit.weight = nn.Parameter(torch.zeros(8, 8))
    assert torch.equal(small.to("cpu").float().share_memory()(X), before)


WRITES = {
    "method": lambda weight: weight.mul_(2),
    "data": lambda weight: weight.data.copy_(torch.ones(8, 8)),
    "new data": lambda weight: setattr(weight, "data", torch.ones(8, 8)),
    "index": lambda weight: weight.__setitem__(0, 1),
    "view": lambda weight: weight.detach().t().chunk(2)[1].zero_(),
    "init": nn.init.normal_,
    "out": lambda weight: torch.neg(X[0, 0].expand(8, 8), out=weight),
    "list": lambda weight: torch._foreach_add_([weight], 1),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "forward",
    [lambda net, x: net.culprit(x), lambda net, x: net.culprit(x) @ net.culprit.weight],
    ids=["called", "also multiplied"],
)
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_write_to_a_quantized_weight_warns_and_changes_only_the_copy(write, forward, mode):
    small = gate8.quantize(Net(forward, culprit=nn.Linear(8, 8)))
    with mode():
        before, weight, values = small(X), small.culprit.weight, small.culprit.weight.tolist()
        with pytest.warns(gate8.QuantizationWarning, match="^culprit: weight is a copy.*float"):
            write(weight)
        assert weight.tolist() != values == small.culprit.weight.tolist()
        assert torch.equal(small(X), before)


@pytest.mark.filterwarnings("error::gate8.QuantizationWarning")
def test_quantized_weight_serves_every_other_use_as_a_plain_tensor():
    weight, file = gate8.quantize(nn.Linear(8, 8)).weight, io.BytesIO()
    plain = torch.tensor(weight.tolist())
    torch.save(weight, file)
    file.seek(0)
    product = torch.compile(lambda w: w.t() @ X[0].t(), backend="eager", fullgraph=True)
    assert torch.equal(product(weight), plain.t() @ X[0].t()) and repr(weight) == repr(plain)
    for made in (
        weight.clone(),
        weight * 1,
        weight.to_sparse().to_dense(),
        torch.zeros(8, 8).copy_(weight),
        copy.deepcopy(weight),
        torch.load(file, weights_only=True),
    ):
        assert type(made) is torch.Tensor and torch.equal(made.mul_(2), 2 * plain)
    exported = gate8.export(Net(lambda _, x: x + weight[0]), X)
    assert torch.equal(torch.tensor(exported(X)), X + plain[0])
    layer = nn.Linear(8, 8)
    layer.weight.data = weight
    layer.weight = nn.Parameter(weight)
    assert type(nn.init.zeros_(layer.weight)) is nn.Parameter


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("start", [gate8.quantize, gate8.prepare_qat])
def test_torchscript_as_the_model_or_as_a_part(start):
    scripted = torch.jit.script(nn.Linear(8, 8))
    for model in (scripted, named(scripted)):
        with pytest.raises(gate8.Error, match="is TorchScript.*nn.Module"):
            start(model)
