"""A QAT model trains as a float one does."""

import copy
import io
import sys

import pytest
import torch
from torch import distributed, nn
from torch.nn.utils import parametrizations, prune

import gate8
from bench.cases import CASES, Crnn, StatefulCell, tensors_in
from comparing import assert_same_bits, snr_db


def crnn():
    return Crnn(8, 16, 12, 4)


def clips(count, seed=0):
    return list(torch.randn(count, 4, 10, 8, generator=torch.Generator().manual_seed(seed)))


def train(model, batches, optimizer=None):
    optimizer = optimizer or torch.optim.Adam(model.parameters(), 0.01)
    for x in batches:
        optimizer.zero_grad()
        (tensors_in(model(x))[0] - 1).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return optimizer


def assert_same_state(first, second):
    assert list(first.state_dict()) == list(second.state_dict())
    assert_same_bits(list(first.state_dict().values()), list(second.state_dict().values()))


def test_training_wins_back_what_four_bits_lose():
    teacher, x = nn.GRU(16, 16), torch.randn(12, 32, 2) @ torch.randn(2, 16)
    target = teacher(x)[0].detach()
    student = gate8.prepare_qat(teacher, weights=4)
    student(x)
    before = snr_db(target, gate8.convert(student)(x)[0])
    optimizer = torch.optim.Adam(student.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 60)
    for _ in range(60):
        optimizer.zero_grad()
        (student(x)[0] - target).square().mean().backward()
        optimizer.step()
        schedule.step()
    assert snr_db(target, gate8.convert(student)(x)[0]) > before + 3


def test_ranges_follow_the_data_both_ways_in_train_mode_only():
    layer, x = nn.Linear(8, 8, bias=False), torch.randn(64, 8)
    student = gate8.prepare_qat(layer, [x])
    assert student.training
    still = copy.deepcopy(student)
    student.eval()(10 * x).sum().backward()
    assert student.weight.grad.any()
    assert_same_state(still, student)
    for loudness, steps in ((10, 20), (0.5, 200)):
        assert snr_db(layer(loudness * x), student.eval()(loudness * x)) < 25
        for _ in range(steps):
            student.train()(loudness * x)
        assert snr_db(layer(loudness * x), student.eval()(loudness * x)) > 37


def test_one_bad_batch_does_not_ruin_the_ranges():
    layer, x = nn.Linear(8, 8), torch.randn(64, 8)
    student = gate8.prepare_qat(layer, [x])
    for wild in (torch.nan, torch.inf, 1e20, 0.0):
        student(x * wild)
    assert snr_db(layer(x), student(x)) > 25


def test_batch_norm_and_dropout_train_as_usual():
    model, (x,) = crnn(), clips(1)
    student = gate8.prepare_qat(model)
    for one in (model, student):
        one(x)
    assert snr_db(model.convs[0][1].running_mean, student.convs[0][1].running_mean) > 25
    student = gate8.prepare_qat(nn.LSTM(8, 8, 2, dropout=0.5), scheme="dynamic")
    assert snr_db(student(x)[0], student(x)[0]) < 30
    assert_same_bits(student.eval()(x), student(x))


@pytest.mark.parametrize("case", CASES[:6], ids=str)
def test_float_checkpoint_loads_by_the_same_names(case):
    model, student, inputs = case.build().eval(), gate8.prepare_qat(case.build()), case.inputs()
    assert [name for name, _ in student.named_parameters()] == list(dict(model.named_parameters()))
    student.load_state_dict(model.state_dict())
    assert snr_db(model(*inputs), student.eval()(*inputs)) > 28


@pytest.mark.parametrize("options", [{}, {"weights": 4, "overrides": {"head": "float"}}])
def test_checkpoint_resumes_exactly(options):
    student, file = gate8.prepare_qat(crnn(), **options), io.BytesIO()
    optimizer = train(student, clips(3))
    torch.save([student.state_dict(), optimizer.state_dict()], file)
    train(student, clips(3, seed=1), optimizer)

    file.seek(0)
    resumed = gate8.prepare_qat(crnn())
    optimizer = torch.optim.Adam(resumed.parameters())
    for one, saved in zip((resumed, optimizer), torch.load(file, weights_only=True), strict=True):
        one.load_state_dict(saved)
    train(resumed, clips(3, seed=1), optimizer)
    assert_same_state(student, resumed)


def test_converting_does_not_disturb_training():
    student = gate8.prepare_qat(crnn())
    twin, (x,) = copy.deepcopy(student), clips(1)
    train(twin, clips(4))
    optimizer = train(student, clips(4)[:2])
    random_state, small = torch.get_rng_state(), gate8.convert(student)
    assert torch.equal(random_state, torch.get_rng_state())
    early = small(x)
    train(student, clips(4)[2:], optimizer)
    assert_same_state(twin, student)
    assert_same_bits(early, small(x))
    loaded = gate8.quantize(crnn())
    loaded.load_state_dict(small.state_dict())
    assert_same_bits(early, loaded(x))


def test_gradients_accumulate_and_frozen_parameters_stay():
    student, (x,) = gate8.prepare_qat(crnn(), clips(2)).eval(), clips(1)
    student.lstms[0].weight_hh_l0.requires_grad_(False)
    student.convs[0].requires_grad_(False)
    halves = copy.deepcopy(student)
    student(x).square().sum().backward()
    for half in x.chunk(2):
        halves(half).square().sum().backward()
    for whole, summed in zip(student.parameters(), halves.parameters(), strict=True):
        assert (whole.grad is not None) == whole.requires_grad
        torch.testing.assert_close(summed.grad, whole.grad, atol=1e-4, rtol=1e-4)


def test_weights_written_through_data_take_effect():
    student, x = gate8.prepare_qat(nn.GRU(8, 8), scheme="dynamic").eval(), torch.randn(3, 8)
    assert student(x)[0].any()
    for parameter in student.parameters():
        parameter.data.zero_()
    assert not student(x)[0].any()


def test_outputs_may_be_changed_in_place():
    student = gate8.prepare_qat(nn.ModuleList([nn.GRU(8, 8), nn.Linear(8, 8)]), scheme="dynamic")
    x, found = torch.randn(3, 2, 8), []
    for relu in (torch.relu, torch.relu_):
        loss = relu(student[1](relu(student[0](x)[0]))).sum()
        found.append(torch.autograd.grad(loss, list(student.parameters())))
    assert_same_bits(*found)


def test_autocast_leaves_the_layers_exact_and_takes_their_half_inputs():
    student, (x,) = gate8.prepare_qat(crnn(), clips(2)).eval(), clips(1)
    with torch.autocast("cpu", torch.bfloat16):
        output = student(x.bfloat16())
        assert_same_bits(gate8.convert(student)(x.bfloat16()), output)
    output.sum().backward()
    assert_same_bits(student(x.bfloat16().float()), output)
    assert all(parameter.grad.any() for parameter in student.parameters())


@pytest.mark.parametrize("as_buffer", [False, True])
@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_stateful_cell_gets_gradients_through_time(kind, as_buffer):
    model, frames = StatefulCell(kind, as_buffer, 16), list(torch.randn(8, 1, 16))
    student = gate8.prepare_qat(model, frames)
    for one in (model, student):
        [one(frame) for frame in frames][-1].sum().backward()
    assert snr_db(*([p.grad for p in one.parameters()] for one in (model, student))) > 28
    assert_same_bits(gate8.convert(student)(frames[0]), student.eval()(frames[0]))


@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_sparse_table_trains_only_the_rows_that_it_uses(kind):
    student = gate8.prepare_qat(kind(9, 16, sparse=True))
    before = student.weight.detach().clone()
    student(torch.tensor([[2, 7, 2]])).sum().backward()
    torch.optim.SparseAdam(list(student.parameters())).step()
    assert (student.weight.detach() != before).any(1).nonzero().flatten().tolist() == [2, 7]


def test_pruning_and_weight_norm_stay_in_force():
    model = nn.Sequential(parametrizations.weight_norm(nn.Linear(8, 8)), nn.GRU(8, 8))
    prune.l1_unstructured(model[1], "weight_hh_l0", 0.5)
    student, (x,) = gate8.prepare_qat(model), clips(1)
    train(student, clips(3))
    for name, parameter in model.named_parameters():
        assert not torch.equal(student.get_parameter(name), parameter)
    small = gate8.convert(student)
    assert not small[1].weight_hh_l0[model[1].weight_hh_l0_mask == 0].any()
    assert_same_bits(small(x), student.eval()(x))


def test_compiled_model_trains_to_the_same_bits():
    student = gate8.prepare_qat(nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8)))
    compiled = torch.compile(copy.deepcopy(student), backend="aot_eager")
    for model in (student, compiled):
        train(model, clips(2))
    assert_same_state(gate8.convert(student), gate8.convert(compiled))


def test_min_snr_db_chooses_the_bits():
    student = gate8.prepare_qat(nn.GRU(8, 8), iter(clips(2)), min_snr_db=65)
    assert gate8.report(gate8.convert(student)).layers[0].weights > 8


def test_conversion_needs_data_unless_the_scheme_is_dynamic():
    student = gate8.prepare_qat(crnn()).eval()
    student(clips(1)[0])
    with pytest.raises(gate8.Error, match="seen no data"):
        gate8.convert(student)
    with pytest.raises(gate8.Error, match="prepare_qat"):
        gate8.convert(crnn())
    small = gate8.convert(gate8.prepare_qat(crnn(), scheme="dynamic"))
    assert {layer.scheme for layer in gate8.report(small).layers} == {"dynamic"}


def test_layer_that_training_missed_becomes_dynamic():
    student = gate8.prepare_qat(nn.ModuleDict({"used": nn.Linear(8, 8), "spare": nn.Linear(8, 8)}))
    (x,) = clips(1)
    student["used"](x)
    with pytest.warns(gate8.QuantizationWarning, match="spare"):
        small = gate8.convert(student)
    assert [layer.scheme for layer in gate8.report(small).layers] == ["static", "dynamic"]
    assert_same_bits(small["spare"](x), student.eval()["spare"](x))


def test_diverged_model_is_not_converted():
    student = gate8.prepare_qat(crnn(), clips(1))
    student.head.weight.data[0, 0] = torch.nan
    assert student(clips(1)[0])[..., 0].isnan().all()
    with pytest.raises(gate8.Error, match="^head.*diverged"):
        gate8.convert(student)


def test_quantized_checkpoint_is_refused():
    with pytest.raises(gate8.Error, match="no float weights"):
        gate8.prepare_qat(crnn()).load_state_dict(gate8.quantize(crnn()).state_dict())


def train_one_rank(rank, student, folder):
    distributed.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
    parallel = nn.parallel.DistributedDataParallel(student)
    train(parallel, clips(3, seed=rank))
    with torch.no_grad():
        output = parallel.eval()(clips(1, seed=2)[0])
    torch.save([output, gate8.convert(parallel).state_dict()], folder / f"{rank}.pt")
    distributed.destroy_process_group()


def test_two_processes_train_one_model(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    student = gate8.prepare_qat(crnn())
    alone, (x,) = copy.deepcopy(student), clips(1, seed=2)
    torch.multiprocessing.start_processes(
        train_one_rank, (student, tmp_path), nprocs=2, start_method="fork"
    )
    (first, saved), (second, _) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert_same_bits(first, second)
    small = gate8.quantize(crnn())
    small.load_state_dict(saved)
    assert_same_bits(first, small(x))
    train(alone, clips(3))
    assert snr_db(alone.eval()(x), first) < 60  # the other process's data counted
