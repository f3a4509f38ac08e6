"""The things that real models do with their layers."""

import copy
import pickle
import threading
import warnings
from functools import partial

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.nn.utils import parametrizations, prune

import gate8
from bench.cases import CASES, StatefulCell, packed_batch
from comparing import assert_same_bits, snr_db


def schemes(model):
    return {layer.name: layer.scheme for layer in gate8.report(model).layers}


def trained(model, calibration):
    return gate8.convert(gate8.prepare_qat(model, calibration))


WAYS = {"dynamic": lambda model, _: gate8.quantize(model), "static": gate8.quantize, "qat": trained}
every_way = pytest.mark.parametrize("quantize", WAYS.values(), ids=WAYS)


@every_way
@pytest.mark.parametrize("case", CASES, ids=str)
def test_original_is_never_changed(case, quantize):
    model = case.build().train()
    twin, inputs = copy.deepcopy(model), case.inputs()
    quantize(model, case.calibration(2))(*inputs)
    assert [(type(m), m.training) for m in model.modules()] == [
        (type(m), True) for m in twin.modules()
    ]
    assert_same_bits(list(twin.state_dict().values()), list(model.state_dict().values()))
    assert_same_bits(twin.eval()(*inputs), model.eval()(*inputs))


class CausalConv(nn.Conv1d):
    def forward(self, x):
        return self._conv_forward(functional.pad(x, (2, 0)), self.weight, self.bias)


class LastState(nn.GRU):
    def __init__(self):
        super().__init__(8, 12, batch_first=True)
        self.graph = self.run = self.name = "the user's own"

    def forward(self, x):
        return 2 * super().forward(x.transpose(1, 2))[1][0]

    def describe(self):
        return self.hidden_size


@every_way
def test_subclasses_keep_their_forward_and_methods(quantize):
    model, x = nn.Sequential(CausalConv(8, 8, 3), LastState()), torch.randn(4, 8, 10)
    small = quantize(model, [x])
    assert isinstance(small[1], LastState)
    assert (small[1].describe(), small[1].run) == (12, "the user's own")
    assert 30 < snr_db(model(x), small(x)) < 90
    assert set(schemes(small).values()) in ({"static"}, {"dynamic"})


@every_way
@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM, nn.RNN])
@pytest.mark.parametrize("x", [torch.randn(4, 3, 8), torch.randn(4, 8), packed_batch(8)])
def test_subclass_may_name_its_base_in_place_of_super(x, kind, quantize):
    class OldStyle(kind):
        def forward(self, x):
            return kind.forward(self, x)

    plain, old_style = kind(8, 9, 2), OldStyle(8, 9, 2)
    old_style.load_state_dict(plain.state_dict())
    assert_same_bits(quantize(plain, [x])(x), quantize(old_style, [x])(x))


class Indirect(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.cell = nn.Linear(8, 8), nn.GRUCell(8, 8)
        self.closure, self.method = lambda x: self.first(x), self.cell.forward
        self.first.register_forward_hook(lambda _, inputs, output: setattr(self, "skip", output))

    def forward(self, x):
        return self.method(self.closure(x)) + self.skip


@every_way
def test_closures_and_stored_methods_reach_the_quantized_layers(quantize):
    model, x = Indirect(), torch.randn(16, 8)
    small = quantize(model, [x])
    output = small(x)
    assert not hasattr(model, "skip")
    assert_same_bits(small.cell(small.first(x)) + small.first(x), output)


def test_layer_that_is_added_later_is_listed_as_float():
    student = gate8.prepare_qat(nn.Sequential(nn.Linear(8, 8)), [torch.randn(4, 8)])
    student.append(nn.Linear(8, 2))
    with pytest.warns(gate8.QuantizationWarning, match="1 stays float"):
        assert schemes(gate8.convert(student)) == {"0": "static", "1": "float"}


@every_way
def test_layer_with_two_parents_stays_one_layer(quantize):
    shared, x = nn.Linear(8, 8), torch.randn(16, 8)
    model = nn.Sequential(nn.Sequential(shared), nn.Tanh(), nn.Sequential(shared))
    small = quantize(model, [x])
    assert small[0][0] is small[2][0]
    assert list(schemes(small)) == ["0.0"]
    assert snr_db(model(x), small(x)) > 30


@every_way
def test_tied_weights_are_stored_once_also_after_loading(quantize):
    def build():
        model = nn.Sequential(nn.Embedding(50, 16), nn.Linear(16, 50, bias=False))
        model[1].weight = model[0].weight
        return model

    loaded = gate8.quantize(build(), weights=4)
    small = quantize(build(), [torch.arange(50)])
    loaded.load_state_dict(small.state_dict())
    for model in (small, loaded):
        assert model[0].weight_integers is model[1].weight_integers
        assert gate8.report(model).bytes <= 50 * 16 + 50 * 4 + 8


def pruned(layer, name):
    return prune.l1_unstructured(layer, name, 0.5)


COMPUTED = [
    pruned,
    nn.utils.weight_norm,
    nn.utils.spectral_norm,
    parametrizations.weight_norm,
    parametrizations.spectral_norm,
]


@every_way
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("compute", COMPUTED)
@pytest.mark.parametrize(
    ("build", "name"),
    [(partial(nn.Conv1d, 8, 8, 3), "weight"), (partial(nn.GRU, 8, 8), "weight_hh_l0")],
)
def test_computed_weights_are_quantized_at_their_present_value(build, name, compute, quantize):
    layer, x = compute(build(), name), torch.randn(3, 8, 8)
    layer(x)
    with torch.no_grad():
        for parameter in layer.eval().parameters():
            parameter.mul_(1.5)
    small = quantize(layer, [x])
    assert 30 < snr_db(layer(x), small(x)) < 90
    assert torch.equal(getattr(small, name) == 0, getattr(layer, name) == 0) or compute != pruned
    assert not [key for key in small.state_dict() if key.endswith(("orig", "_v", "original1"))]
    gate8.quantize(compute(build(), name)).load_state_dict(small.state_dict())


class Recorder:
    def __init__(self):
        self.events = []

    def note(self, *_):
        self.events.append("method")


@every_way
def test_hooks_fire_for_whoever_registered_them(quantize):
    model, recorder, x = nn.Sequential(nn.Linear(8, 8)), Recorder(), torch.randn(16, 8)
    model[0].register_forward_pre_hook(recorder.note)
    model[0].register_forward_hook(partial(lambda log, *_: log.append("partial"), recorder.events))
    model[0].register_forward_hook(lambda _, inputs, output: output + 100)
    small = quantize(model, [x])
    recorder.events.clear()
    assert small(x).min() > 90
    assert recorder.events == ["method", "partial"]


@every_way
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_leftovers_of_torch_ao_do_no_harm(quantize):
    (case,) = (case for case in CASES if case.name == "crnn")
    model, inputs = case.build().eval(), case.inputs()
    model.qconfig = torch.ao.quantization.get_default_qconfig("x86")
    model = torch.ao.quantization.fuse_modules(model, [["convs.0.0", "convs.0.1", "convs.0.2"]])
    small = quantize(model, [inputs])
    assert 30 < snr_db(model(*inputs), small(*inputs)) < 90
    assert len(schemes(small)) == 5


@every_way
@pytest.mark.parametrize("as_buffer", [False, True])
def test_kept_state_with_a_history_survives_calibration_and_copying(as_buffer, quantize):
    model, frames = StatefulCell("LSTM", as_buffer, 16), list(torch.randn(9, 1, 16))
    model(frames[0])
    small = quantize(model, frames)
    assert model.hidden.grad_fn is not None
    assert_same_bits((model.hidden, model.memory), (small.hidden, small.memory))
    assert snr_db(model(frames[1]), small(frames[1])) > 30
    assert_same_bits(copy.deepcopy(small)(frames[2]), small(frames[2]))


def test_attribute_that_cannot_be_copied_is_shared():
    model = nn.Sequential(nn.Linear(8, 8))
    model.lock = threading.Lock()
    assert gate8.quantize(model).lock is model.lock


@every_way
def test_inference_mode_may_surround_everything(quantize):
    model, x = nn.GRU(8, 8), torch.randn(5, 2, 8)
    with torch.inference_mode():
        small = quantize(model, [x])
        inside = copy.deepcopy(small)(x)
    assert_same_bits(inside, small(x))


@pytest.mark.parametrize("start", [gate8.quantize, gate8.prepare_qat])
def test_layers_without_an_integer_form_work_on_and_are_listed(start):
    model = nn.Sequential(nn.Conv3d(2, 8, 2), nn.Flatten(), nn.Linear(8, 4))
    x = torch.randn(9, 2, 2, 2, 2)
    with pytest.warns(gate8.QuantizationWarning, match="0 stays float.*Conv3d"):
        small = start(model)
    assert snr_db(model(x), small(x)) > 30
    assert gate8.report(small).layers[0].scheme == "float"
    with pytest.raises(gate8.Error, match="Conv3d"):
        start(model, strict=True)
    with warnings.catch_warnings(action="error"):
        start(model, strict=True, overrides={nn.Conv3d: "float"})


def test_layer_that_calibration_misses_becomes_dynamic():
    model = nn.ModuleDict({"used": nn.Linear(8, 8), "spare": nn.Linear(8, 8)})
    with pytest.warns(gate8.QuantizationWarning, match="spare"):
        small = gate8.quantize(model, lambda observing: observing["used"](torch.randn(4, 8)))
    assert schemes(small) == {"used": "static", "spare": "dynamic"}


def test_float_head_trains_on_a_frozen_quantized_body():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 1)), torch.randn(32, 8)
    small = gate8.quantize(model, overrides={"1": "float"})
    small[0].requires_grad_(False)
    optimizer, losses = torch.optim.SGD(small[1].parameters(), 0.3), []
    for _ in range(20):
        optimizer.zero_grad()
        losses.append((small(x) - 3).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 50


@every_way
def test_subclass_keeps_tensors_that_are_named_like_ours(quantize):
    class Gained(nn.Linear):
        def __init__(self):
            super().__init__(16, 16)
            self.weight_scale, self.activation_bits = nn.Parameter(torch.tensor(2.0)), 3

        def forward(self, x):
            return super().forward(x) * self.weight_scale + self.activation_bits

    model, x = Gained(), torch.randn(9, 16)
    small, loaded = quantize(model, [x]), gate8.quantize(Gained())
    assert 35 < snr_db(model(x), small(x)) < 90
    loaded.load_state_dict(small.state_dict())
    assert_same_bits(small(x), loaded(x))


class Rebuilding(nn.Module):
    """Pickles as its width and its state_dict."""

    def __init__(self, width=16):
        super().__init__()
        self.width, self.lstm = width, nn.LSTM(8, width)

    def forward(self, x):
        return self.lstm(x)[0]

    def __getstate__(self):
        return {"width": self.width, "weights": self.state_dict()}

    def __setstate__(self, saved):
        self.__init__(saved["width"])
        self.load_state_dict(saved["weights"])


@every_way
def test_class_that_rebuilds_itself_from_its_state_dict(quantize):
    model, x = nn.Sequential(Rebuilding()), torch.randn(5, 2, 8)
    small = quantize(model, [x])
    assert 30 < snr_db(model(x), small(x)) < 90
    for other in (copy.deepcopy(small), pickle.loads(pickle.dumps(small))):
        assert type(other[0]) is Rebuilding
        assert_same_bits(small(x), copy.deepcopy(other)(x))


@every_way
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_scripted_parts_stay_as_they_are(quantize):
    script, x = torch.jit.script, torch.randn(9, 16)
    model = nn.Sequential(nn.Linear(16, 16), script(nn.Tanh()), script(nn.Linear(16, 4)))
    with pytest.warns(gate8.QuantizationWarning, match="2 stays float.*TorchScript"):
        small = quantize(model, [x])
    assert 30 < snr_db(model(x), small(x)) < 90
    assert [scheme == "float" for scheme in schemes(small).values()] == [False, True]


def test_graph_of_operators_is_not_passed_over_in_silence():
    model, x = nn.Sequential(nn.Linear(16, 16)), torch.randn(2, 16)
    with pytest.raises(gate8.Error, match="torch.export"):
        gate8.quantize(torch.export.export(model, (x,)).module())
    with pytest.warns(gate8.QuantizationWarning, match="traced graph"):
        gate8.quantize(make_fx(model)(x))
    assert schemes(gate8.quantize(torch.fx.symbolic_trace(model))) == {"0": "dynamic"}


def test_model_without_weights_is_not_passed_over_in_silence():
    with pytest.warns(gate8.QuantizationWarning, match="no weights"):
        gate8.quantize(nn.Sequential(nn.Tanh()))


class Grouped(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 8, 6))

    def forward(self, x):
        return torch.einsum("bgi,gio->bgo", x, self.weight)


CHANNELS_LAST = torch.randn(2, 7, 5, 8).permute(0, 3, 1, 2)


@pytest.mark.parametrize("start", [gate8.quantize, gate8.prepare_qat])
@pytest.mark.parametrize(
    ("layer", "x"),
    [
        (nn.GRU(8, 8, batch_first=True), torch.randn(3, 5, 8)),
        (nn.LSTM(8, 8, 2, batch_first=True, bidirectional=True), torch.randn(3, 5, 8)),
        (nn.Conv2d(8, 6, 3), CHANNELS_LAST),
        (nn.Conv2d(8, 8, 3, groups=8), CHANNELS_LAST[:, :, 1:]),
        (nn.ConvTranspose2d(8, 6, 3, 2), CHANNELS_LAST),
        (nn.Sequential(nn.BatchNorm2d(8), nn.Conv2d(8, 8, 1)).eval(), CHANNELS_LAST),
        (Grouped(), torch.randn(3, 4, 8)),
    ],
)
@torch.no_grad()
def test_output_lies_in_memory_as_in_float_so_that_views_work(layer, x, start):
    small = start(layer).eval()
    expected, *outputs = (
        y[0] if isinstance(y, tuple) else y for y in (layer(x), small(x), small(x))
    )
    assert [y.stride() for y in outputs] == [expected.stride()] * 2
    assert_same_bits(*(y.contiguous() for y in outputs))
    assert snr_db(expected, outputs[1]) > 30


@every_way
def test_train_and_apply_need_not_return_the_module(quantize):
    class Forgetful(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)

        def _apply(self, function):
            super()._apply(function)

    model, x = Forgetful(nn.Linear(16, 16)), torch.randn(9, 16)
    assert snr_db(model(x), quantize(model, [x])(x)) > 30


@pytest.mark.filterwarnings("ignore::gate8.QuantizationWarning")
@pytest.mark.parametrize(
    "weight_of",
    [lambda net: net.layer.weight, lambda net: next(net.parameters()), lambda net: net.listed[0]],
    ids=["attribute", "parameters", "list"],
)
def test_code_that_writes_to_a_weight_never_reaches_the_users_own(weight_of):
    class Clamping(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(32, 32)
            self.listed = [self.layer.weight]

        def forward(self, x):
            weight_of(self).data.clamp_(-0.1, 0.1)
            return self.layer(x)

    model, data = Clamping(), list(torch.randn(4, 16, 32))
    before = model.layer.weight.detach().clone()
    gate8.compare(model, gate8.quantize(model, data, min_snr_db=10), data)
    assert torch.equal(model.layer.weight, before)


def test_the_result_shares_no_memory_with_the_float_model():
    model = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32))
    model.listed = [model[1].weight]
    quantized = gate8.quantize(model, overrides={"0": "float"})
    held = [*quantized.parameters(), *quantized.listed]
    assert all(type(one) is nn.Parameter for one in held)
    assert {one.data_ptr() for one in held}.isdisjoint(x.data_ptr() for x in model.parameters())
