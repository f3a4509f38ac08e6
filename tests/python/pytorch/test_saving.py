"""Checkpoints, copies, pickles and compiled models."""

import copy
import gc
import io
import pickle
import weakref

import pytest
import torch
from torch import nn

import gate8
from bench.cases import CASES, GruClassifier
from comparing import assert_same_bits


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


@pytest.mark.parametrize(
    ("saved_as", "receiver"),
    [
        ({}, {}),
        ({"weights": 4}, {}),
        ({"weights": 16, "activations": 16, "scheme": "dynamic"}, {"weights": 4}),
        ({"overrides": {"*": "float"}}, {}),
        ({}, {"overrides": {"*": "float"}}),
    ],
)
@pytest.mark.parametrize("case", CASES[:6], ids=str)
def test_checkpoint_sets_scheme_and_bits(case, saved_as, receiver):
    small, inputs = gate8.quantize(case.build(), case.calibration(2), **saved_as), case.inputs()
    assert {type(value) for value in small.state_dict().values()} == {torch.Tensor}
    loaded = gate8.quantize(case.build(), **receiver)
    loaded.load_state_dict(through_a_file(small.state_dict()))
    assert_same_bits(small(*inputs), loaded(*inputs))
    for ours, theirs in zip(gate8.report(small).layers, gate8.report(loaded).layers, strict=True):
        assert (ours.scheme, ours.weights, ours.bytes) == (
            theirs.scheme,
            theirs.weights,
            theirs.bytes,
        )


def test_checkpoint_keys_are_those_that_the_manual_gives():
    model = nn.ModuleDict({"cell": nn.GRUCell(8, 8, bias=False), "conv": nn.Conv1d(5, 3, 3)})
    saved = gate8.quantize(model, overrides={"conv": {"weights": 4}}).state_dict()
    assert {key: (value.dtype, *value.shape) for key, value in saved.items()} == {
        "cell.weight_ih_integers": (torch.int8, 24, 8),
        "cell.weight_ih_scale": (torch.float32, 24),
        "cell.weight_hh_integers": (torch.int8, 24, 8),
        "cell.weight_hh_scale": (torch.float32, 24),
        "cell.activation_bits": (torch.uint8, 1),
        "conv.weight_integers": (torch.uint8, 23),
        "conv.weight_scale": (torch.float32, 3),
        "conv.bias": (torch.float32, 3),
        "conv.activation_bits": (torch.uint8, 1),
    }


@pytest.mark.parametrize("assign", [False, True])
def test_loading_replaces_a_model_that_has_run(assign):
    first, second, x = gate8.quantize(nn.GRU(8, 8)), gate8.quantize(nn.GRU(8, 8)), torch.randn(3, 8)
    first(x)
    first.load_state_dict(second.state_dict(), assign=assign)
    assert_same_bits(second(x), first(x))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda saved: nn.Sequential(nn.Linear(8, 4)).state_dict(), "of a float or QAT model"),
        (lambda saved: gate8.quantize(nn.Sequential(nn.Linear(9, 4))).state_dict(), "does not fit"),
        (lambda saved: saved | {"0.weight_scale": torch.ones(5)}, "scale"),
        (lambda saved: saved | {"0.bias": torch.ones(5)}, "bias"),
        (lambda saved: saved | {"0.activation_bits": torch.tensor([7], dtype=torch.uint8)}, "bits"),
        (lambda saved: {k: v for k, v in saved.items() if k != "0.weight_scale"}, "scale"),
    ],
)
def test_wrong_checkpoint_is_refused_and_changes_nothing(change, message):
    small, x = gate8.quantize(nn.Sequential(nn.Linear(8, 4))), torch.randn(2, 8)
    before = small(x)
    with pytest.raises(gate8.Error, match=f"^0.*{message}"):
        small.load_state_dict(change(dict(small.state_dict())))
    assert_same_bits(before, small(x))


@pytest.mark.parametrize("start", [gate8.quantize, gate8.prepare_qat])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
@pytest.mark.parametrize("case", CASES[:6], ids=str)
@torch.no_grad()
def test_copy_gives_the_same_bits(case, clone, start):
    small, inputs = start(case.build(), case.calibration(2)).eval(), case.inputs()
    small(*inputs)
    assert_same_bits(clone(small)(*inputs), small(*inputs))


def test_float_weights_are_not_kept():
    model = GruClassifier()
    small = gate8.quantize(model, [torch.randn(2, 5, 40)])
    small(torch.randn(2, 5, 40))
    assert len(pickle.dumps(small)) < 0.3 * len(pickle.dumps(model))
    weight = weakref.ref(model.gru.weight_hh_l0)
    del model
    gc.collect()
    assert weight() is None


@pytest.mark.parametrize("case", CASES[:6], ids=str)
@torch.no_grad()
def test_compiled_model_gives_the_same_bits(case):
    torch.compiler.reset()
    small, inputs = gate8.quantize(case.build(), case.calibration(2)), case.inputs()
    compiled = torch.compile(copy.deepcopy(small), backend="aot_eager")
    assert_same_bits(small(*inputs), compiled(*inputs))


@torch.no_grad()
def test_compiled_layers_make_one_graph_at_any_size():
    layers = nn.Conv1d(8, 8, 3, 2), nn.BatchNorm1d(8), nn.ConvTranspose1d(8, 8, 3, 2), nn.ReLU()
    small = gate8.quantize(
        nn.Sequential(*layers, nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.GRUCell(8, 8))
    )
    compiled = torch.compile(small, backend="aot_eager", fullgraph=True, dynamic=True)
    for x in (torch.randn(2, 8, 9), torch.randn(5, 8, 14)):
        assert_same_bits(small(x), compiled(x))


def test_backward_pass_through_a_compiled_model_names_the_layer():
    small, x = gate8.quantize(nn.Sequential(nn.ReLU(), nn.Linear(8, 8))), torch.randn(2, 8)
    output = torch.compile(small, backend="aot_eager", fullgraph=True)(x)
    assert_same_bits(small(x), output)
    with pytest.raises(gate8.Error, match="^1: .*prepare_qat"):
        output.sum().backward()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@torch.no_grad()
def test_torchscript_is_refused_and_never_records_a_constant():
    small, x = gate8.quantize(nn.Sequential(nn.Linear(8, 8))), torch.randn(3, 8)
    small(x)
    for record in (torch.jit.script, lambda model: torch.jit.trace(model, x)):
        with pytest.raises(gate8.Error, match="^0: .*gate8.export"):
            record(small)


def test_fx_keeps_each_layer_whole():
    small, x = gate8.quantize(GruClassifier(8, 8)), torch.randn(2, 5, 8)
    assert_same_bits(small(x), torch.fx.symbolic_trace(small)(x))


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("case", CASES[:4], ids=str)
def test_checkpoint_loads_into_a_model_on_the_meta_device(case, assign):
    small, inputs = gate8.quantize(case.build(), case.calibration(2), weights=4), case.inputs()
    loaded = gate8.quantize(case.build().to("meta"))
    assert all(tensor.is_meta for tensor in loaded.parameters())
    with pytest.raises(gate8.Error, match="on meta.*load_state_dict"):
        loaded(*inputs)
    if not assign:
        loaded.to_empty(device="cpu")
    loaded.load_state_dict(small.state_dict(), assign=assign)
    assert_same_bits(small(*inputs), loaded(*inputs))


@pytest.mark.parametrize("names", [("first", "second"), ("second", "first")])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_safetensors_takes_tied_weights(names, device, tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")

    def build():
        model = nn.Sequential()
        model.add_module(names[0], nn.Embedding(50, 16))
        model.add_module(names[1], nn.Linear(16, 50))
        model[1].weight = model[0].weight
        return model

    ids, path = torch.arange(50), tmp_path / "tied.safetensors"
    small = gate8.quantize(build(), [ids], weights=4)
    safetensors.save_model(small, path)
    with torch.device(device):
        skeleton = build()
    loaded = gate8.quantize(skeleton)
    if device == "cpu":
        safetensors.load_model(loaded, path)
    else:
        loaded.load_state_dict(safetensors.load_file(path), strict=False, assign=True)
    assert_same_bits(small(ids), loaded(ids))
    assert loaded[0].weight_integers.data_ptr() == loaded[1].weight_integers.data_ptr()


def test_program_of_torch_export_keeps_its_layers_alive():
    model, x = nn.Sequential(nn.Linear(8, 8)), torch.randn(2, 8)
    program = torch.export.export(gate8.quantize(model), (x,)).module()
    gc.collect()
    assert_same_bits(gate8.quantize(model)(x), program(x))
