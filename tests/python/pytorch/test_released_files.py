"""What a released version pickled or saved opens today, with the same bits."""

import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import gate8
import pinned_models
from comparing import assert_same_bits

FOLDER = Path(__file__).parents[2] / "files/pickles"


def files(pattern):
    found = sorted(FOLDER.glob(f"*/{pattern}"))
    assert found, f"{FOLDER} holds no {pattern}"
    return pytest.mark.parametrize("file", found, ids=lambda file: str(file.relative_to(FOLDER)))


def tensors_beside(file):
    return torch.load(file.with_name(file.name.split(".")[0] + ".tensors.pt"), weights_only=True)


@torch.no_grad()
def assert_gives_stored_outputs(module, file):
    stored = tensors_beside(file)
    assert_same_bits(stored["outputs"], module(*stored["inputs"]))


@files("*.module.pt")
def test_pickled_module_is_whole(file):
    module = torch.load(file, weights_only=False)
    for version in (module, copy.deepcopy(module)):
        assert_gives_stored_outputs(version, file)
    assert gate8.report(module).layers
    stored, present = tensors_beside(file)["state_dict"], module.state_dict()
    assert_same_bits(list(stored.values()), [present[key] for key in stored])


@files("*.module.pt")
def test_checkpoint_loads_into_a_new_model(file):
    model_name, form = file.name.split(".")[0].split("-")
    start = gate8.prepare_qat if form == "qat" else gate8.quantize
    module = start(pinned_models.MODELS[model_name]()).eval()
    module.load_state_dict(tensors_beside(file)["state_dict"])
    assert_gives_stored_outputs(module, file)


@files("*-qat.module.pt")
def test_pickled_qat_model_converts_and_trains_on(file):
    student = torch.load(file, weights_only=False)
    assert_gives_stored_outputs(gate8.convert(student), file)
    outputs = student.train()(*tensors_beside(file)["inputs"])
    sum(output.square().mean() for output in outputs).backward()
    assert all(parameter.grad.isfinite().all() for parameter in student.parameters())


@files("*.pickle")
def test_pickled_model_and_stream_go_on(file):
    runner = pickle.loads(file.read_bytes())
    assert_gives_stored_outputs(lambda x: [torch.from_numpy(runner(x))], file)


OPEN_FIRST = """
import pickle, sys, torch
from pathlib import Path

for file in sorted(Path(sys.argv[1]).glob("*/*.tensors.pt"), reverse=True):
    stem, stored = str(file).removesuffix(".tensors.pt"), torch.load(file)
    with torch.no_grad():
        if Path(stem + ".pickle").exists():
            outputs = [pickle.loads(Path(stem + ".pickle").read_bytes())(*stored["inputs"])]
        else:
            outputs = torch.load(stem + ".module.pt", weights_only=False)(*stored["inputs"])
    for output, expected in zip(outputs, stored["outputs"], strict=True):
        assert torch.equal(torch.as_tensor(output), expected), stem
"""


def test_pickles_open_in_a_process_that_has_not_imported_gate8():
    paths = [str(Path(pinned_models.__file__).parent), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    subprocess.run([sys.executable, "-c", OPEN_FIRST, FOLDER], env=environment, check=True)
