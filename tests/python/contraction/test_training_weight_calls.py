"""Products that take a weight, in quantization-aware training."""

import copy
import sys

import pytest
import torch
from torch import distributed, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parametrizations, prune

import gate8
from comparing import snr_db
from weight_call_models import CALLS, Calling, call_records, rows

pytestmark = pytest.mark.filterwarnings("error::gate8.QuantizationWarning")
both_owners = pytest.mark.parametrize("bare", [False, True], ids=["layer", "parameter"])


def train(model, batches, target=None):
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=1e-4)
    for x in batches:
        optimizer.zero_grad()
        (model(x) - (0 if target is None else target(x))).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return model


@both_owners
@pytest.mark.parametrize("call", CALLS)
def test_gradients_reach_the_weights_and_conversion_keeps_the_bits(call, bare):
    model, x = Calling(call, bare), rows()
    student = gate8.prepare_qat(model, [x])
    for one in (model, student):
        one(x).square().sum().backward()
    for (name, own), expected in zip(student.named_parameters(), model.parameters(), strict=True):
        assert own.grad is expected.grad or snr_db(expected.grad, own.grad) > 25, name
    train(student, [rows(), rows()])
    small = gate8.convert(student)
    assert torch.equal(small(x), student.eval()(x))


@both_owners
@pytest.mark.parametrize("call", ["operator", "computed", "nothing summed"])
@pytest.mark.parametrize("options", [{"weights": 4}, {"activations": 16}, {"weights": 16}])
def test_a_dynamic_call_that_training_never_met_converts_alike(call, bare, options):
    student, x = gate8.prepare_qat(Calling(call, bare), scheme="dynamic", **options), rows()
    assert torch.equal(gate8.convert(student)(x), student.eval()(x))


def test_training_learns_through_a_call_and_leaves_integers_alone_to_save():
    teacher, model, x = (
        Calling("groups", True).requires_grad_(False),
        Calling("groups", True),
        rows(),
    )
    teacher.w.copy_(model.w.detach() + 0.2 * torch.randn(24, 32))
    small = gate8.convert(train(gate8.prepare_qat(model), (rows(16) for _ in range(60)), teacher))
    assert snr_db(teacher(x), small(x)) > snr_db(teacher(x), model(x)) + 10
    assert "w" not in small.state_dict() and call_records(small)[0].scheme == "static"


@both_owners
def test_checkpoints_resume_exactly_and_float_ones_load(bare):
    student = train(gate8.prepare_qat(Calling("computed", bare), weights=4), [rows(), rows()])
    resumed = gate8.prepare_qat(Calling("computed", bare))
    resumed.load_state_dict(copy.deepcopy(student.state_dict()))
    batches, x = [rows(), rows()], rows()
    assert torch.equal(gate8.convert(resumed)(x), gate8.convert(student)(x))
    assert torch.equal(train(resumed, batches)(x), train(student, batches)(x))
    other = Calling("computed", bare)
    student.load_state_dict(other.state_dict())
    assert all(map(torch.equal, student.parameters(), other.parameters()))


@both_owners
def test_dropout_of_the_weight_trains_and_then_converts(bare):
    class Dropping(Calling):
        def forward(self, x):
            weight = self.w if self.is_bare else self.layer.weight
            return functional.linear(x, functional.dropout(weight, 0.5, self.training))

    student, x = gate8.prepare_qat(Dropping(None, bare)), rows()
    assert snr_db(student(x), student(x)) < 10
    small = gate8.convert(student)
    assert torch.equal(small(x), student.eval()(x))
    assert [record.scheme for record in call_records(small)] == ["static"]


def pruned(module, name="weight"):
    return prune.l1_unstructured(module, name, 0.5)


def mix(w, v, x):
    return torch.einsum("bti,oi->bto", x, w)


class AlsoCalling(Calling):
    def forward(self, x):
        return self.layer(x) * super().forward(x)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kind", [Calling, AlsoCalling])
@pytest.mark.parametrize("compute", [pruned, nn.utils.weight_norm, parametrizations.weight_norm])
def test_a_computed_weight_is_rounded_and_trained_in_its_call(compute, kind):
    model, x = kind(mix, bare=False), rows()
    compute(model.layer)
    student = copy.deepcopy(gate8.prepare_qat(model, [x]))
    assert 28 < snr_db(model(x), student(x)) < 70
    for one in (model, student):
        one(x).square().sum().backward()
    for own, expected in zip(student.layer.parameters(), model.layer.parameters(), strict=True):
        assert snr_db(expected.grad, own.grad) > 25
    small = gate8.convert(train(student, [rows(), rows()]))
    assert [record.scheme for record in call_records(small)] == ["static"]
    assert torch.equal(small(x), student.eval()(x))
    assert {type(one) for one in small.layer.parameters()} == {nn.Parameter}


@pytest.mark.parametrize("kind", [Calling, AlsoCalling])
def test_pruning_between_steps_reaches_the_call(kind):
    student, x = gate8.prepare_qat(kind(mix, bare=False), [rows()]), rows()
    for zeros in (384, 576):
        pruned(student.layer)
        small = gate8.convert(train(student.train(), [rows(), rows()]))
        assert (small.layer.weight[student.layer.weight_mask == 0] == 0).sum() == zeros
        assert torch.equal(small(x), student.eval()(x))


def test_a_pruned_parameter_is_quantized_with_its_mask():
    model, x = pruned(Calling(mix, bare=True), "w"), rows()
    student = train(gate8.prepare_qat(model, [x]), [rows(), rows()])
    small = gate8.convert(student)
    assert torch.equal(small(x), student.eval()(x))
    assert [record.scheme for record in call_records(small)] == ["static"]


def test_a_computed_parameter_that_stays_float_is_listed():
    model = parametrizations.weight_norm(Calling(mix, bare=True), "w")
    student = gate8.prepare_qat(model, scheme="dynamic")
    student(rows())
    (record,) = gate8.report(gate8.convert(student)).layers
    assert (record.kind, record.scheme, record.bytes) == ("Parameter", "float", 4 * 24 * 32)


@both_owners
def test_a_call_may_be_met_inside_distributed_data_parallel(bare, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    student, batches = gate8.prepare_qat(Calling("computed", bare)), [rows(), rows(), rows()]
    alone = train(copy.deepcopy(student), batches)
    store = distributed.FileStore(str(tmp_path / "store"), 1)
    distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        wrapped = train(DistributedDataParallel(student), batches)
    finally:
        distributed.destroy_process_group()
    assert torch.equal(gate8.convert(wrapped)(batches[0]), gate8.convert(alone)(batches[0]))


def test_autocast_trains():
    student = gate8.prepare_qat(Calling("computed", bare=False))
    with torch.autocast("cpu", torch.bfloat16):
        student(rows()).sum().backward()
    assert student.layer.weight.grad.abs().sum() > 0 and call_records(student)[0].weights == 8


def test_converting_before_any_data_is_an_error():
    with pytest.raises(gate8.Error, match="no data"):
        gate8.convert(gate8.prepare_qat(Calling("operator", bare=True)))
