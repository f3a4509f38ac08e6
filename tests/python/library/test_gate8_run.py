"""The native program, and the example in C."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import gate8
import native
import sample_graphs
from gate8.graph import Graph, Node, Port
from native import command, gate8_run
from sample_graphs import cells, embedding, gru, inputs


def identity(dtype="float32", names=("y",)):
    outputs = [Port(name, dtype, value="x") for name in names]
    return gate8.Model(Graph([Port("x", dtype)], outputs).build())


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Saved as net.g8 in the current folder, beside one call's inputs."""
    monkeypatch.chdir(tmp_path)
    made = sample_graphs.model([gru, cells, embedding])
    made.save("net.g8")
    for name, value in inputs().items():
        np.save(name, value)
    return made


def written(folder):
    return {path.stem: np.load(path) for path in Path(folder).iterdir()}


@pytest.mark.parametrize(
    "files",
    [
        ["x.npy", "tokens.npy", "lengths.npy"],
        ["lengths=lengths.npy", "tokens.npy", "x=x.npy", "--threads=2"],
    ],
)
def test_it_gives_the_bits_of_python(model, files):
    assert command("-o", "a/b", "net.g8", *files).returncode == 0
    assert_equal(written("a/b"), model.run(inputs()))


def test_a_stream_goes_on_from_a_state_that_python_saved_and_back(model):
    stream, frames = model.stream(), [inputs(seed=seed) for seed in range(4)]
    stream.run(inputs())
    Path("before").write_bytes(stream.save_state())
    xs, tokens = (np.stack([frame[name] for frame in frames]) for name in ("x", "tokens"))
    states = ["--load-state", Path("before").absolute(), "--save-state", Path("after").absolute()]
    outputs = gate8_run(model, [xs, tokens, frames[0]["lengths"]], "--stream", *states)
    expected = zip(*(stream(**frame) for frame in frames), strict=True)
    assert_equal(outputs, [np.stack(output) for output in expected])
    assert Path("after").read_bytes() == stream.save_state()


WIDE = np.random.default_rng(0).standard_normal((2, 3, 5))


@pytest.mark.parametrize(
    ("dtype", "array"),
    [
        ("float32", WIDE),
        ("float32", WIDE.T),
        ("float32", WIDE.astype(">f4").T),
        ("float32", np.arange(2**16, dtype=np.uint16).view(np.float16)),
        ("float32", np.float64(2.5)),
        ("float32", np.zeros((3, 0))),
        ("float32", np.ones((1,) * 8)),
        ("int64", np.array([[-(2**31), 5], [7, -1]], ">i4").T),
        ("int64", np.array([2**63 - 1], np.uint64)),
        ("int32", np.array([-(2**31), 2**31 - 1])),
        ("int32", np.array([0, 255], np.uint8)),
        ("bool", np.array([True, False])),
    ],
)
def test_it_reads_arrays_as_numpy_saves_them(dtype, array):
    (output,) = gate8_run(identity(dtype), [array])
    assert_array_equal(output, array.astype(dtype), strict=True)


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_it_reads_later_headers(model, version):
    identity().save("same.g8")
    with open("wide.npy", "wb") as file:
        np.lib.format.write_array(file, WIDE, version)
    assert command("same.g8", "wide.npy", "-o", "out").returncode == 0
    assert_array_equal(np.load("out/y.npy"), WIDE.astype(np.float32))


def test_names_stay_inside_the_folder_and_apart(model):
    identity(names=["../up", "/root:0", "a/b", "a:b", "A_B", ""]).save("same.g8")
    assert command("same.g8", "x.npy", "-o", "out").returncode == 0
    assert set(written("out")) == {"_._up", "_root_0", "a_b", "a_b+3", "A_B+4", "_"}


@pytest.mark.parametrize(
    ("dtype", "array", "message"),
    [
        ("float32", np.arange(3), "holds integers, but the input is float32"),
        ("int64", WIDE, "holds floats"),
        ("int32", np.array([2**31]), "do not fit in int32"),
        ("int32", np.array([-(2**31) - 1]), "do not fit in int32"),
        ("int64", np.array([2**63], np.uint64), "do not fit in int64"),
        ("float32", np.ones(2, np.complex64), "not a plain float"),
        ("float32", np.array([None]), "not a plain float"),
        ("float32", np.zeros(2, "f4,f4"), "not a plain float"),
        ("float32", np.ones((1,) * 9), "limit of 8"),
    ],
)
def test_it_refuses_an_array_that_would_lose_more_than_rounding(model, dtype, array, message):
    identity(dtype).save("same.g8")
    np.save("odd", array)
    done = command("same.g8", "odd.npy")
    assert done.returncode == 1
    assert re.search(f"odd.npy: .*{message}", done.stderr)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("", 2, "name a model"),
        ("net.g8 x.npy", 2, r"tokens is missing.*int64 \(batch, steps\)"),
        ("net.g8 x.npy x.npy x.npy x.npy", 2, "too many"),
        ("net.g8 x=x.npy x=x.npy", 2, "x is given twice"),
        ("net.g8 --fast", 2, "no option --fast"),
        ("net.g8 --threads 0", 2, "1 to 256"),
        ("net.g8 --save-state", 2, "needs a value"),
        ("x.npy net.g8", 1, "x.npy: not a gate8 model.*NumPy"),
        ("net.g8 net.g8 tokens.npy", 1, "net.g8: not a .npy"),
        ("net.g8 absent.npy tokens.npy", 1, "absent.npy: cannot be read"),
        ("net.g8 cut.npy tokens.npy", 1, "cut.npy: truncated"),
        ("net.g8 x.npy lengths.npy", 1, "'tokens'.*shape"),
        ("net.g8 x.npy tokens.npy --stream", 1, "one more axis"),
        ("net.g8 x.npy bad.npy --stream", 1, "call 1: .*99"),
        ("net.g8 x.npy tokens.npy --load-state net.g8", 1, "net.g8: not a gate8 saved state"),
        ("net.g8 x.npy tokens.npy -o x.npy", 1, "x.npy: cannot be made a folder"),
    ],
)
def test_a_failure_says_why_and_writes_nothing(model, words, status, message):
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    np.save("bad", np.stack([np.full((2, 5), token) for token in (0, 99)]))
    done = command("-o", "out", *words.split())
    assert done.returncode == status
    assert re.search(message, done.stderr)
    assert not Path("out").exists()


def test_it_lists_prints_and_times(model):
    assert "input  lengths: int64 (batch), optional" in command("net.g8").stdout
    first = model.run(inputs())["dynamic.embedding"].flat[0]
    printed = command("net.g8", "x.npy", "tokens.npy").stdout
    assert f"dynamic.embedding: float32 (2, 5, 4) {first:g} " in printed
    timed = command("net.g8", "x.npy", "tokens.npy", "--bench").stdout
    assert re.fullmatch(r"median \d+\.\d\d us per call .*\n", timed)
    assert command("--version").stdout == f"gate8-run {gate8.__version__} ({gate8.isa()})\n"
    assert "--stream" in command("--help").stdout


def test_the_example_in_c_streams_a_model(tmp_path):
    root = Path(__file__).parents[3]
    source, program = root / "examples/stream.c", tmp_path / "stream"
    assert len(source.read_text().splitlines()) < 60
    archive = native.LIBRARY.with_suffix(".a")
    subprocess.run(["cc", source, f"-I{root}/include", archive, "-o", program], check=True)
    state = Port("total", "float32", ("batch", 3), next="y")
    nodes = [Node("Add", ["x", "total"], ["y"])]
    graph = Graph([Port("x", "float32", ("batch", 3))], [Port("y", "float32")], [state], {}, nodes)
    gate8.Model(graph.build()).save(tmp_path / "sum.g8")
    frames = np.arange(30, dtype=np.float32).reshape(10, 3)
    printed = subprocess.check_output([program, tmp_path / "sum.g8"], input=frames.tobytes())
    assert printed == frames.cumsum(0).tobytes()


def test_a_model_with_a_delay_takes_a_whole_clip_or_is_flushed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = Graph([Port("x", "float32", (1, 1, "time"))], [Port("y", "float32")])
    graph.nodes = [Node("MaxPool", ["x"], ["y"], {"kernel_shape": 5, "pads": [2, 2]})]
    gate8.load(gate8.Model(graph.build()).to_bytes(), carry=True).save("net.g8")
    np.save("x", np.float32([[[1, 0, 0, 0, 0, 0, 2]]]))
    assert "delay 2" in command("net.g8").stdout
    assert command("net.g8", "x.npy", "-o", "whole").returncode == 0
    assert_equal(written("whole"), {"y": [[[1, 1, 1, 0, 2, 2, 2]]]})
    assert command("net.g8", "x.npy", "--flush", "-o", "parts").returncode == 0
    assert_equal(written("parts"), {"y": [[[0, 0, 1, 1, 1, 0, 2]]], "y+tail": [[[2, 2]]]})
