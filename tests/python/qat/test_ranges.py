"""Where QAT starts, and when its ranges move."""

import copy
import warnings

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

import gate8
from comparing import assert_same_bits, snr_db
from gate8.torch.qat import simulate
from weight_call_models import Calling

pytestmark = pytest.mark.filterwarnings("ignore:the quantized model is poor")


class First(nn.Module):
    def __init__(self, layer, channels_first=False):
        super().__init__()
        self.layer, self.channels_first = layer, channels_first

    def forward(self, x):
        y = self.layer(x.mT if self.channels_first else x)
        return y[0] if isinstance(y, tuple) else y


MODELS = {
    "linear": lambda: First(nn.Linear(32, 24)),
    "weight norm": lambda: First(parametrizations.weight_norm(nn.Linear(32, 24))),
    "stack": lambda: First(nn.LSTM(32, 24, 2, batch_first=True)),
    "convolution": lambda: First(nn.Conv1d(32, 24, 3, groups=2), True),
    "transposed": lambda: First(nn.ConvTranspose1d(32, 24, 3, 2), True),
    "parameter": lambda: Calling("operator", bare=True),
    "computed": lambda: Calling("computed", bare=False),
    "nothing summed": lambda: Calling(
        lambda w, v, x: torch.einsum("bti,ti->bti", x, (w + w.flip(0))[:5]), bare=False
    ),
}


def uneven_batches():
    """Correlated inputs of very different sizes, so that balance and rounding both matter."""
    mixing = torch.randn(6, 32) * torch.logspace(0, -2, 16).repeat(2)
    return list(torch.randn(5, 40, 5, 6) @ mixing)


@pytest.mark.parametrize("options", [{}, {"weights": 4}, {"weights": 4, "scheme": "static"}])
@pytest.mark.parametrize("kind", MODELS)
def test_training_starts_where_calibration_ends(kind, options):
    model, (x, *data) = MODELS[kind](), uneven_batches()
    student = gate8.prepare_qat(model, data, **options).eval()
    converted = gate8.convert(student)
    calibrated = snr_db(model(x), gate8.quantize(model, data, **options)(x))
    assert snr_db(model(x), converted(x)) > calibrated - 1
    assert_same_bits(converted(x), student(x))
    assert_same_bits(list(model.parameters()), list(student.parameters()))
    simulate(student)
    assert snr_db(model(x), student(x)) > calibrated - 3


def test_the_start_is_in_the_checkpoint_and_suits_only_its_own_weights():
    model, other, (x, *data) = MODELS["stack"](), MODELS["stack"](), uneven_batches()
    student = gate8.prepare_qat(model, data, weights=4).eval()
    expected, resumed = student(x), gate8.prepare_qat(other).eval()
    resumed.load_state_dict(student.state_dict())
    student.load_state_dict(model.state_dict())
    assert_same_bits([expected] * 2, [student(x), resumed(x)])
    student.load_state_dict(other.state_dict())
    assert not any(one.any() for name, one in student.named_buffers() if "offset" in name)
    plain = gate8.prepare_qat(other, scheme="dynamic").eval()
    resumed.load_state_dict(plain.state_dict())
    assert_same_bits(plain(x), resumed(x))
    damaged = student.state_dict() | {"layer.qat_balance_1": torch.ones(3)}
    with pytest.raises(gate8.Error, match="^layer: .*qat_balance_1 do not fit"):
        resumed.load_state_dict(damaged)


def test_a_weight_that_is_pruned_after_calibration_is_zero():
    student = gate8.prepare_qat(MODELS["linear"](), uneven_batches(), weights=4)
    student.layer.weight.data[:, ::2] = 0
    assert not gate8.convert(student).layer.weight[:, ::2].any()


class Unrolled(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRUCell(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        hidden = None
        for frame in x:
            hidden = self.cell(frame, hidden)
        return self.head(hidden)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_changes_neither_gradients_nor_ranges(reentrant):
    x = torch.randn(6, 40, 8)
    plain = gate8.prepare_qat(Unrolled(), [x], scheme="static")
    saving = copy.deepcopy(plain)
    growing = (x * torch.arange(1, 7)[:, None, None]).requires_grad_()
    plain(growing).square().sum().backward()
    checkpoint(saving, growing, use_reentrant=reentrant).square().sum().backward()
    assert_same_bits(*([one.grad for one in m.parameters()] for m in (plain, saving)))
    assert_same_bits(list(plain.buffers()), list(saving.buffers()))


@pytest.mark.parametrize("copies_counters", [False, True])
def test_a_moving_average_that_began_before_the_data_has_whole_ranges(copies_counters):
    model, x = MODELS["stack"](), torch.randn(8, 12, 32)
    student = gate8.prepare_qat(model)
    average = copy.deepcopy(student).eval()
    for _ in range(10):
        student(x)
        for slow, fast in zip(*(m.state_dict().values() for m in (average, student)), strict=True):
            if slow.is_floating_point():
                slow.lerp_(fast, 0.001)
            elif copies_counters:
                slow.copy_(fast)
    converted = gate8.convert(average)
    assert gate8.report(converted).layers[0].scheme == "static"
    assert snr_db(model(x), converted(x)) > 35


def warnings_of_training(after_epoch, gain):
    x = torch.randn(64, 16)
    student = gate8.prepare_qat(nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16)))
    optimizer = torch.optim.SGD(student.parameters(), 1e-3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for epoch in range(3):
            for _ in range(4):
                optimizer.zero_grad()
                student(x * gain**epoch).square().mean().backward()
                optimizer.step()
            after_epoch(student)
    return [str(one.message) for one in caught]


def test_training_on_in_eval_mode_warns_once_if_ranges_clip():
    (message,) = warnings_of_training(lambda model: gate8.convert(model.eval()), 2)
    assert "training goes on in eval mode" in message and "model.train()" in message
    assert not warnings_of_training(lambda model: gate8.convert(model.eval()), 1)
    assert not warnings_of_training(lambda model: model.eval().train(), 2)

    def freeze(model):
        for layer in model.eval():
            layer.disable_observer()

    assert not warnings_of_training(freeze, 2)
