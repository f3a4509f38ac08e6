"""Pruning during QAT, and sparse weights in reports and checkpoints."""

import copy
import io
import warnings

import pytest
import torch
from torch import nn

import gate8
from bench import cases
from comparing import assert_same_bits


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(24, 72, 3)
        self.gru = nn.GRU(72, 80, batch_first=True)
        self.head = nn.Linear(80, 16)

    def forward(self, x):
        return self.score(x)

    def score(self, x):
        return self.head(self.gru(self.conv(x).transpose(1, 2))[0])


def batch(step):
    return torch.randn(4, 24, 9, generator=torch.Generator().manual_seed(step))


def train(model, steps, call=None):
    optimizer = torch.optim.SGD(model.parameters(), 0.3)
    for step in steps:
        optimizer.zero_grad()
        ((call or model)(batch(step)) - 1).square().mean().backward()
        optimizer.step()
    return model


def densities(model):
    return {layer.name: layer.density for layer in gate8.report(model).layers}


def zero_share(*weights):
    return sum((weight == 0).sum() for weight in weights) / sum(map(torch.numel, weights))


@pytest.mark.parametrize("weights", [8, 4])
def test_pruning_reaches_its_target_and_equals_its_conversion(weights):
    original = Network()
    model = gate8.prepare_qat(original, weights=weights, sparsity=0.75, sparsity_steps=6)
    falling = [densities(train(model, [step]))["gru"] for step in range(8)]
    assert falling[:6] == sorted(set(falling[:6]), reverse=True) and len(set(falling[5:])) == 1

    small = gate8.convert(model)
    pruned = small.conv.weight, small.gru.weight_ih_l0, small.gru.weight_hh_l0
    assert 0.74 < zero_share(*pruned) < (0.77 if weights == 8 else 0.8)
    found = densities(small)
    assert found["head"] == 1 > found["conv"] > found["gru"]
    assert "density" in str(gate8.report(small)) and zero_share(*original.parameters()) == 0
    expected = model.eval()(batch(9))
    assert_same_bits(small(batch(9)), expected)
    assert_same_bits(gate8.load(gate8.export(small, batch(9)).to_bytes())(batch(9)), expected)
    assert not any("qat" in key for key in small.state_dict())


def test_an_override_sets_one_layers_sparsity():
    overrides = {"head": {"sparsity": 0.5}, "conv": {"sparsity": 0}}
    model = gate8.prepare_qat(Network(), sparsity=0.25, sparsity_steps=0, overrides=overrides)
    assert densities(model) == pytest.approx({"conv": 1, "gru": 0.75, "head": 0.5}, abs=0.005)


def test_the_blocks_with_the_least_energy_go_first():
    layer = nn.Linear(128, 32)
    with torch.no_grad():
        layer.weight[16:, :64] *= 0.01
    model = gate8.prepare_qat(layer, scheme="dynamic", sparsity=0.25, sparsity_steps=0)
    assert zero_share(gate8.convert(model).weight[16:, :64]) == 1


def test_calls_of_a_method_count_and_calls_in_eval_mode_do_not():
    model = gate8.prepare_qat(Network(), sparsity=0.5, sparsity_steps=3)
    model.eval()(batch(0))
    train(model.train(), range(2), model.score)
    with pytest.warns(gate8.QuantizationWarning, match="after 2 of 3 calls.*0.48 and not 0.5"):
        gate8.convert(model)
    with warnings.catch_warnings(action="error"):
        gate8.convert(train(model, [2], model.score))


def test_a_checkpoint_or_a_copy_resumes_exactly():
    first, second = (gate8.prepare_qat(Network(), sparsity=0.6, sparsity_steps=5) for _ in range(2))
    second.load_state_dict(train(first, range(3)).state_dict())
    third = copy.deepcopy(first)
    for model in (first, second, third):
        train(model, range(3, 7))
    assert_same_bits(second.state_dict(), first.state_dict())
    assert_same_bits(third.state_dict(), first.state_dict())


def test_simulation_prunes_the_same_blocks():
    dense = Network().eval()
    model = gate8.prepare_qat(dense, scheme="dynamic", sparsity=0.6, sparsity_steps=0).eval()
    exact = model(batch(0))
    gate8.torch.qat.simulate(model)
    assert (model(batch(0)) - exact).norm() < (dense(batch(0)) - exact).norm() / 20


def train_one_rank(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
    model = gate8.prepare_qat(Network(), sparsity=0.6, sparsity_steps=3)
    train(nn.parallel.DistributedDataParallel(model), range(rank, 8, 2))
    torch.save({k: v for k, v in model.state_dict().items() if "mask" in k}, folder / f"{rank}.pt")


def test_all_processes_of_a_distributed_run_choose_the_same_masks(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.start_processes(train_one_rank, (tmp_path,), 2, start_method="fork")
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert_same_bits(first, second)
    assert zero_share(*first.values()) == pytest.approx(0.6, abs=0.01)


@pytest.mark.parametrize("weights", [4, 8, 16])
def test_a_pruned_model_needs_no_option_and_its_checkpoint_holds_the_kept_blocks(weights):
    original, x = nn.GRU(128, 128), torch.randn(30, 8, 128)
    dense = gate8.quantize(original, weights=weights)
    cases.prune_at_random(original, 0.25)
    small = gate8.quantize(original, [x], scheme="dynamic", weights=weights)
    assert densities(small) == {"GRU": 0.25}
    saved = small.state_dict()
    size = sum(tensor.nbytes for tensor in saved.values())
    assert size == pytest.approx(gate8.report(small).bytes, abs=16)
    assert size < 0.4 * gate8.report(dense).bytes

    torch.save(saved, file := io.BytesIO())
    dense.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert_same_bits(dense(x), small(x))
    saved["weight_hh_l0_integers"] = saved["weight_hh_l0_integers"][:, :-1]
    with pytest.raises(gate8.Error, match="sparse weight_hh_l0 does not fit"):
        dense.load_state_dict(saved)
    assert_same_bits(dense(x), small(x))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sparsity": 1}, "not including 1.*cannot be 1"),
        ({"sparsity": -0.1}, "cannot be -0.1"),
        ({"sparsity": float("nan")}, "cannot be nan"),
        ({"sparsity": "half"}, "cannot be 'half'"),
        ({"overrides": {"gru": {"sparsity": 66}}}, r"overrides\['gru'\]: sparsity"),
        ({"sparsity": 0.5, "sparsity_steps": 0.5}, "sparsity_steps must be a count"),
    ],
)
def test_a_bad_sparsity_is_refused(options, message):
    with pytest.raises(gate8.Error, match=message):
        gate8.prepare_qat(Network(), **options)


@pytest.mark.parametrize("options", [{"sparsity": 0.5}, {"overrides": {"gru": {"sparsity": 0.5}}}])
def test_quantize_sends_sparsity_to_prepare_qat(options):
    with pytest.raises(gate8.Error, match="an option of gate8.prepare_qat"):
        gate8.quantize(Network(), **options)


def test_sparsity_that_can_prune_nothing_warns():
    with pytest.warns(gate8.QuantizationWarning, match="prunes nothing"):
        gate8.prepare_qat(nn.Linear(8, 8), sparsity=0.5)
    with pytest.warns(gate8.QuantizationWarning, match="not pruned, since its product is not"):
        gate8.prepare_qat(nn.Embedding(99, 64), overrides={nn.Embedding: {"sparsity": 0.5}})
