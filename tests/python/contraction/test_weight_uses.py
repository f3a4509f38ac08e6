"""A weight that is reported as integer is so in the file, however the model uses it."""

import gc

import pytest
import torch
from torch import nn
from torch.nn import functional

import gate8
from comparing import assert_same_bits, snr_db
from weight_call_models import SCHEMES, call_records, quantized

pytestmark = pytest.mark.filterwarnings("error::gate8.QuantizationWarning")
WIDTH = 96


def scripted_product(x: torch.Tensor, weight: torch.Tensor):
    return x @ (2 * weight).t()


def attend(net, x):
    w = net.layer.weight
    separate = {f"{name}_proj_weight": w for name in "qkv"}
    settings = WIDTH, 4, None, None, None, None, False, 0.0, w, None, False
    return functional.multi_head_attention_forward(
        x, x, x, *settings, use_separate_proj_weight=True, **separate
    )[0]


USES = {
    "scalar": lambda net, x: functional.linear(x, net.layer.weight * net.gain.exp()),
    "mask": lambda net, x: functional.linear(x, net.keep * net.layer.weight),
    "filled": lambda net, x: x @ net.layer.weight.masked_fill(net.drop, 0),
    "conv": lambda net, x: functional.conv1d(
        x.mT, net.layer.weight[..., None] / 2, net.layer.bias, 2
    ),
    "transposed": lambda net, x: functional.conv_transpose1d(
        x.mT, net.layer.weight[..., None], None, 2
    ),
    "attention": attend,
    "added": lambda net, x: x.sum((0, 1)) + net.layer.weight.t(),
    "indexed": lambda net, x: net.layer.weight[x.argmax(-1)],
    "scripted": lambda net, x: net.scripted[0](x, net.layer.weight),
}


class Using(nn.Module):
    def __init__(self, use):
        super().__init__()
        self.use, self.layer = use, nn.Linear(WIDTH, WIDTH)
        self.gain = nn.Parameter(torch.tensor(0.3))
        self.register_buffer("keep", torch.ones(WIDTH, WIDTH).tril())
        self.drop = self.keep == 0
        if use == "scripted":
            self.scripted = [torch.jit.script(scripted_product)]

    def forward(self, x):
        return USES.get(self.use, self.use)(self, x)


def rows():
    return torch.randn(3, 5, WIDTH)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("use", USES)
def test_the_file_holds_integers(use):
    model, x = Using(use), rows()
    small = gate8.quantize(model, strict=True)
    assert 28 < snr_db(model(x), small(x)) < 100
    exported = gate8.export(small, x)
    assert len(exported.to_bytes()) < 2 * WIDTH * WIDTH
    assert snr_db(small(x), exported(x)) > 45


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("use", USES)
def test_training_sees_what_the_converted_model_computes(use):
    model, x = Using(use), rows()
    student = gate8.prepare_qat(model, [x])
    for one in (model, student):
        one(x).square().sum().backward()
    assert snr_db(model.layer.weight.grad, student.layer.weight.grad) > 25
    small, loaded = gate8.convert(student), gate8.quantize(Using(use))
    assert snr_db(student.eval()(x), small(x)) > 110
    loaded.load_state_dict(small.state_dict())
    assert_same_bits(small(x), loaded(x))


def test_floats_that_a_file_must_hold_are_named():
    model, x = Using(lambda net, x: x.sum((0, 1)) + net.layer.weight.tanh()), rows()
    with pytest.warns(gate8.QuantizationWarning, match="layer.weight is quantized.*floats"):
        gate8.export(gate8.quantize(model), x)
    with pytest.raises(gate8.Error, match="layer.weight is quantized.*floats"):
        gate8.export(gate8.quantize(model, strict=True), x)


@pytest.mark.parametrize("write", [lambda mask: mask, lambda mask: mask.data])
def test_a_mask_that_changes_is_not_frozen(write):
    model, x = Using("mask"), rows()
    small = gate8.quantize(model, [x])
    small(x)
    for one in (model, small):
        write(one.keep).copy_(1 - one.keep)
    with pytest.warns(gate8.QuantizationWarning, match="keep, which changes"):
        assert snr_db(model(x), small(x)) > 35
    assert not call_records(small)


@pytest.mark.parametrize("use", ["scalar", "mask", "conv", "attention"])
def test_a_checkpoint_of_the_first_release_gains_no_calls(use):
    saved, x = gate8.quantize(Using(use)).state_dict(), rows()
    for entry in saved._metadata.values():
        entry.pop("gate8_new_calls", None)
    loaded, reference = gate8.quantize(Using(use)), Using(use)
    loaded.load_state_dict(saved)
    reference.layer.weight.data, reference.layer.bias = (
        loaded.layer.weight.clone(),
        loaded.layer.bias,
    )
    assert snr_db(reference(x), loaded(x)) > 110 and not call_records(loaded)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_subclass_may_compute_with_its_flat_weights(scheme):
    class Doubled(nn.GRU):
        def forward(self, x):
            weights, start = [2 * w for w in self._flat_weights], x.new_zeros(1, x.size(1), 16)
            return torch.gru(x, start, weights, True, 1, 0.0, False, False, False)[0]

    model, x = Doubled(16, 16), torch.randn(5, 2, 16)
    assert 30 < snr_db(model(x), quantized(model, scheme, [x])(x)) < 70


def test_a_table_that_is_asked_for_its_device_or_is_a_decoder_keeps_no_floats():
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(1234, 16)

        def forward(self, ids):
            weight = self.table.weight
            x = self.table(ids.to(weight.device)).type_as(weight) + weight.new_zeros(weight.size(1))
            return functional.linear(x, weight)

    small = gate8.quantize(Tied())
    for _ in range(2):
        small(torch.tensor([1, 2]))
    gc.collect()
    tensors = [one for one in gc.get_objects() if issubclass(type(one), torch.Tensor)]
    with torch._C.DisableTorchFunctionSubclass():
        tables = [x for x in tensors if x.dtype == torch.float32 and x.shape == (1234, 16)]
        assert not any(x.untyped_storage().nbytes() and x.data_ptr() for x in tables)


@pytest.mark.parametrize("start", [gate8.quantize, gate8.prepare_qat])
def test_calling_the_weight_says_what_to_write(start):
    with pytest.raises(gate8.Error, match=r"layer.weight in place of layer.weight\(\)"):
        start(Using(lambda net, x: x @ net.layer.weight()))(rows())
