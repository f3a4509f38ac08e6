"""`nn.MultiheadAttention` and the transformer layers, against PyTorch's own."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional

import gate8
from comparing import assert_same_bits, snr_db
from weight_call_models import SCHEMES, quantized, stored_bytes

pytestmark = pytest.mark.filterwarnings("error::gate8.QuantizationWarning")
SETTINGS = [
    {},
    {"batch_first": True},
    {"bias": False, "add_zero_attn": True},
    {"kdim": 12, "vdim": 20, "add_bias_kv": True, "batch_first": True},
]


def attention(**settings):
    layer = nn.MultiheadAttention(16, 4, **settings).eval()
    for name, parameter in layer.named_parameters():
        if "bias" in name:
            nn.init.normal_(parameter, std=0.2)
    return layer


def calls(layer):
    """Arguments of every form, for 3 sequences of 5 queries and 7 keys."""
    shapes = (3, 5, 16), (3, 7, layer.kdim), (3, 7, layer.vdim)
    inputs = [torch.randn(shape) for shape in shapes]
    single = [x[0] for x in inputs]
    inputs = inputs if layer.batch_first else [x.transpose(0, 1) for x in inputs]
    padding, future = torch.arange(7) > torch.tensor([[6], [3], [1]]), torch.ones(5, 7).triu(1) > 0
    yield inputs, {}
    yield inputs, {"key_padding_mask": padding, "attn_mask": future, "need_weights": False}
    yield inputs, {"attn_mask": torch.randn(12, 5, 7), "average_attn_weights": False}
    yield inputs, {"attn_mask": future, "is_causal": True, "need_weights": False}
    yield single, {"key_padding_mask": padding[1]}
    yield single, {"attn_mask": torch.randn(4, 5, 7), "need_weights": False}
    if layer.kdim == 16:
        yield inputs[:1] * 3, {}


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_every_form_of_call_follows_pytorch(settings, gradients):
    layer = attention(**settings)
    small = gate8.quantize(layer, weights=16, activations=16)
    for inputs, options in calls(layer):
        with torch.set_grad_enabled(gradients):
            expected, actual = layer(*inputs, **options), small(*inputs, **options)
        assert actual[0].stride() == expected[0].stride()
        for right, got in zip(expected, actual, strict=True):
            assert got is right or (got.shape == right.shape and snr_db(right, got) > 70)


def transformer():
    return nn.Transformer(32, 2, 1, 1, 32, dropout=0.0, batch_first=True).eval()


@pytest.mark.parametrize("scheme", SCHEMES)
@torch.no_grad()
def test_a_transformer_is_quantized_whole_and_kept_by_every_copy(scheme):
    model, inputs = transformer(), (torch.randn(2, 7, 32), torch.randn(2, 5, 32))
    small = quantized(model, scheme, [inputs], strict=True)
    records = gate8.report(small).layers
    assert [one.scheme for one in records] == [scheme.replace("qat", "static")] * 16
    assert 30 < snr_db(model(*inputs), small(*inputs)) < 70
    assert stored_bytes(small) < 0.4 * stored_bytes(model)
    loaded = gate8.quantize(transformer())
    loaded.load_state_dict(small.state_dict())
    for other in (loaded, copy.deepcopy(small), pickle.loads(pickle.dumps(small))):
        assert_same_bits(small(*inputs), other(*inputs))


def test_a_transformer_exports_with_integer_projections_and_free_sizes():
    block = nn.TransformerEncoderLayer(32, 2, 32, batch_first=True)
    small, x = gate8.quantize(block), torch.randn(3, 9, 32)
    exported = gate8.export(small, torch.randn(2, 5, 32))
    assert [one.weights for one in gate8.report(exported).layers] == [8] * 6
    assert snr_db(small(x), exported(x)) > 45


@pytest.mark.parametrize("settings", [SETTINGS[0], SETTINGS[3]], ids=str)
def test_training_keeps_the_parameters_and_reaches_them(settings):
    layer = attention(**settings)
    inputs, _ = next(calls(layer))
    student = gate8.prepare_qat(layer, [tuple(inputs)])
    student.load_state_dict(layer.state_dict())
    for one in (layer, student):
        one(*inputs)[0].square().sum().backward()
    pairs = zip(layer.named_parameters(), student.named_parameters(), strict=True)
    for (name, expected), (own_name, own) in pairs:
        assert name == own_name and snr_db(expected.grad, own.grad) > 25
    torch.optim.SGD(student.parameters(), 0.01).step()
    assert_same_bits(gate8.convert(student)(*inputs), student.eval()(*inputs))


@pytest.mark.parametrize("key", [nn.MultiheadAttention, "self_attn"])
def test_an_override_covers_all_four_projections(key):
    small = gate8.quantize(nn.TransformerEncoderLayer(16, 2, 16), overrides={key: "float"})
    floats = {one.name for one in gate8.report(small).layers if one.scheme == "float"}
    assert floats == {f"self_attn.{name}_proj" for name in ("q", "k", "v", "out")}


@pytest.mark.parametrize("start", [gate8.quantize, gate8.prepare_qat])
@pytest.mark.parametrize("settings", [SETTINGS[1], SETTINGS[3]], ids=str)
@torch.no_grad()
def test_a_checkpoint_with_float_attention_keeps_its_bits(settings, start):
    """As gate8 0.1 wrote them."""
    layer, head = attention(**settings), start(nn.Linear(16, 16))
    saved = nn.ModuleDict({"attention": layer, "head": head}).state_dict()
    loaded = start(nn.ModuleDict({"attention": attention(**settings), "head": nn.Linear(16, 16)}))
    loaded.eval().load_state_dict(saved)
    for inputs, options in calls(layer):
        assert_same_bits(layer(*inputs, **options)[0], loaded.attention(*inputs, **options)[0])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_subclass_may_read_the_packed_weight(scheme):
    class Packed(nn.MultiheadAttention):
        def forward(self, x):
            return self.out_proj(
                functional.linear(x, self.in_proj_weight, self.in_proj_bias)[:, :16]
            )

    model, x = Packed(16, 2), torch.randn(9, 16)
    assert 30 < snr_db(model(x), quantized(model, scheme, [x])(x)) < 70
    student = gate8.prepare_qat(model, [x]).eval()
    assert_same_bits(gate8.convert(student)(x), student(x))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attn_mask": torch.zeros(1, 5)}, r"attn_mask .*\(5, 5\)"),
        ({"key_padding_mask": torch.zeros(5, 2)}, r"key_padding_mask .*\(2, 5\)"),
        ({"key_padding_mask": torch.zeros(2, 5).long()}, "bool or float"),
        ({"is_causal": True}, "attn_mask too"),
    ],
)
def test_a_wrong_mask_is_refused(options, message):
    x = torch.randn(5, 2, 16)
    with pytest.raises(gate8.Error, match=message):
        gate8.quantize(attention())(x, x, x, **options)
