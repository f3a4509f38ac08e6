"""The `gate8` command, as a user meets it."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import external_data_helper, helper, numpy_helper

import gate8
from gate8.cli import main
from onnx_models import floats, model, node, run_ort

FRAMES = floats(20, 1, 2, 16)  # calls, steps, batch, features
OPTIONS = "--state h=next --fixed gain=2"
KEYWORDS = {"state": {"h": "next"}, "fixed": {"gain": 2}}
COMMANDS = ("quantize", "inspect", "run", "compare", "bench", "export")


def network():
    nodes = [
        node("Mul", ["x", "gain"], ["loud"]),
        node("GRU", ["loud", "w", "r", "", "", "h"], ["steps", "next"], "gru", hidden_size=24),
        node("MatMul", ["steps", "head"], ["../y:0"], "head"),
    ]
    weights = {"w": floats(1, 72, 16), "r": floats(1, 72, 24), "head": floats(24, 40)}
    inputs = {"x": ("steps", "batch", 16), "gain": (), "h": (1, "batch", 24)}
    return model(nodes, inputs, ["../y:0", "next"], {n: w / 8 for n, w in weights.items()})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(network(), "net.onnx")
    gate8.quantize("net.onnx", **KEYWORDS).save("net.g8")
    np.savez("data.npz", x=FRAMES)
    np.save("frames.npy", FRAMES)
    np.save("x.npy", FRAMES[0])
    yield tmp_path
    gate8.set_num_threads(1)


@pytest.fixture
def command(capsys):
    """Runs a command line that must succeed, and returns its output; parsed, with --json."""

    def run(line):
        status, (output, errors) = main(line.split()), capsys.readouterr()
        assert (status, errors) == (0, "")
        return json.loads(output, parse_constant=pytest.fail) if "--json" in line else output

    return run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("", {}),
        ("--calibration data.npz", {"calibration": "data.npz"}),
        ("--weights 4 --activations 16", {"weights": 4, "activations": 16}),
        ("--calibration data.npz --min-snr-db 55", {"calibration": "data.npz", "min_snr_db": 55}),
        (
            "--override he*=float --override gru=weights=16,scheme=dynamic --strict",
            {"overrides": {"he*": "float", "gru": {"weights": 16}}},
        ),
    ],
)
def test_quantize_writes_what_the_function_would(command, folder, flags, keywords):
    output = command(f"quantize net.onnx -o new.g8 {OPTIONS} {flags}")
    expected = gate8.quantize("net.onnx", **KEYWORDS, **keywords)
    assert (folder / "new.g8").read_bytes() == expected.to_bytes()
    assert str(gate8.report(expected)) in output


def test_quantize_writes_onnx_if_the_output_is_named_so(command):
    facts = command(f"quantize net.onnx -o new.onnx {OPTIONS} --json")
    assert [layer["name"] for layer in facts["layers"]] == ["gru", "head"]
    assert "DequantizeLinear" in {node.op_type for node in onnx.load("new.onnx").graph.node}


def test_inspect_lists_ports_layers_and_operators(command):
    facts = command("inspect net.g8 --json")
    assert facts["inputs"][0]["shape"] == ["steps", "batch", 16]
    assert [state["name"] for state in facts["states"]] == ["h"]
    assert [layer["scheme"] for layer in facts["layers"]] == ["dynamic", "dynamic"]
    assert facts["operators"]["GRU"] == 1
    text = command("inspect net.onnx")
    assert all(words in text for words in ("gain", "[1, batch, 24]", "float", "1 GRU"))
    assert "h: these inputs look like state" in text
    assert [
        state["name"] for state in command("inspect net.onnx --state auto --json")["states"]
    ] == ["h"]


@pytest.mark.parametrize("inputs", ["x.npy", "x=x.npy", "--threads 2 x.npy"])
def test_run_writes_each_output_inside_the_folder(command, folder, inputs):
    (output,) = command(f"run net.g8 {inputs} -o out --json")["outputs"]
    (written,) = (folder / "out").iterdir()
    assert written.samefile(output["file"])
    np.testing.assert_array_equal(np.load(written), gate8.load("net.g8")(FRAMES[0]))


@pytest.mark.parametrize("inputs", ["frames.npy --stream", "data.npz"])
def test_run_carries_state_along_the_first_axis(command, inputs):
    command(f"run net.g8 {inputs} -o out.npz")
    stream = gate8.load("net.g8").stream()
    np.testing.assert_array_equal(np.load("out.npz")["../y:0"], [stream(x) for x in FRAMES])


def test_run_takes_arrays_as_numpy_really_saves_them(command):
    np.save("x.npy", np.asfortranarray(FRAMES[0].astype(">f8")))
    command("run net.g8 x.npy -o out.npz")
    np.testing.assert_array_equal(np.load("out.npz")["../y:0"], gate8.load("net.g8")(FRAMES[0]))


def test_json_stays_valid_when_an_output_is_nan(command):
    np.save("x.npy", FRAMES[0] * np.nan)
    assert command("run net.g8 x.npy --json")["outputs"][0]["max"] is None


def test_compare_prints_the_comparison_and_writes_its_page(command, folder):
    output = command(f"compare net.onnx net.g8 data.npz {OPTIONS} -o report.html")
    expected = gate8.compare(gate8.load("net.onnx", **KEYWORDS), gate8.load("net.g8"), "data.npz")
    assert output.strip() == str(expected).strip()
    assert "<table" in (folder / "report.html").read_text()
    facts = command(f"compare net.onnx net.g8 data.npz {OPTIONS} --json")
    assert facts["snr_db"] == pytest.approx(expected.snr_db)


@pytest.mark.parametrize(
    ("inputs", "shape"),
    [
        ("", [1, 1, 16]),
        ("--shape x=5,3,16", [5, 3, 16]),
        ("x.npy", [1, 2, 16]),
        ("data.npz", [1, 2, 16]),
    ],
)
def test_bench_times_calls_of_the_shape_that_was_asked(command, inputs, shape):
    facts = command(f"bench net.g8 {inputs} --seconds 0.001 --json")
    assert (facts["shapes"], facts["isa"]) == ({"x": shape}, gate8.isa())
    assert 0 < facts["p10_us"] <= facts["median_us"] <= facts["p90_us"]


def test_bench_profiles_the_nodes(command):
    profile = command("bench net.g8 --seconds 0.001 --profile --json")["profile"]
    assert "GRU" in [node["operator"] for node in profile["nodes"]]
    assert all(total["seconds"] > 0 for total in profile["operators"])


def test_export_writes_either_onnx_form(command):
    feed = {"x": FRAMES[0], "h": np.zeros((1, 2, 24), np.float32)}
    expected = gate8.load("net.g8")(FRAMES[0])
    command("export net.g8 -o plain.onnx")
    np.testing.assert_allclose(run_ort(onnx.load("plain.onnx"), feed)[0], expected, atol=0.02)
    command("export net.g8 --exact -o exact.onnx")
    np.testing.assert_array_equal(run_ort(onnx.load("exact.onnx"), feed)[0], expected)


def test_export_writes_c_of_the_shapes_that_were_asked(command, folder):
    output = command("export net.g8 --c -o made --name vad --shape x=1,2,16")
    footprint = gate8.load("net.g8").export_c("expected", name="vad", shapes={"x": (1, 2, 16)})
    assert output.strip() == str(footprint).strip()
    assert (folder / "made/vad.h").read_text() == (folder / "expected/vad.h").read_text()
    assert command("export net.g8 --c -o made --shape x=1,2,16 --json")


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("", 2, "COMMAND"),
        ("shrink net.onnx", 2, "invalid choice"),
        ("quantize net.onnx", 2, "-o"),
        ("quantize net.onnx -o a.g8 --state h", 2, "expected IN=OUT"),
        ("quantize net.onnx -o a.g8 --state h=a --state h=b", 2, "twice"),
        ("quantize net.onnx -o a.g8 --fixed gain=loud", 2, "expected NAME=VALUE"),
        ("quantize net.onnx -o a.g8 --override gru=small", 2, "GLOB=SETTINGS"),
        ("quantize net.onnx -o a.g8 --weights 3", 2, "--weights"),
        ("quantize net.onnx -o a.g8 --state x=nothing", 1, "'nothing', which is no output"),
        ("quantize net.onnx -o a.g8 --calibration x.npy", 1, "x.npy"),
        ("quantize net.onnx -o a.g8 --override none=float", 1, "matches no layer"),
        ("quantize net.onnx -o missing/a.g8", 1, "missing"),
        ("quantize missing.onnx -o a.g8", 1, "missing.onnx"),
        ("inspect x.npy", 1, "x.npy"),
        ("inspect net.g8 --state h=next", 1, "--state and --fixed are for ONNX"),
        ("inspect net.g8 extra", 2, "extra"),
        ("run net.g8", 1, "'x' is missing"),
        ("run net.g8 frames.npy", 1, "x"),
        ("run net.g8 none.npy --stream", 1, "hold none"),
        ("run net.onnx x=frames.npy gain=x.npy h=x.npy --stream", 1, "must agree"),
        ("run net.g8 net.onnx", 1, "net.onnx is not"),
        ("run net.g8 y=x.npy", 1, "no input 'y'"),
        ("run net.g8 x.npy --threads 0", 1, "threads"),
        ("bench net.g8 --shape y=1", 1, "'y'"),
        ("bench net.g8 --shape x=1,2,3", 1, "--shape"),
        ("bench net.g8 --seconds nan", 2, "--seconds"),
        ("export net.g8 -o folder", 1, "--c"),
        ("export net.g8 -o a.onnx --shape x=1,1,16", 1, "--c"),
        ("export net.g8 -o a --c --exact", 2, "not allowed"),
        ("quantize net.onnx -o ./net.onnx", 1, "is an input"),
        ("quantize net.onnx -o link.g8", 1, "is an input"),
        ("quantize net.onnx --calibration data.npz -o data.npz", 1, "is an input"),
        ("quantize split.onnx -o split.data", 1, "is an input"),
        ("export net.onnx -o net.onnx", 1, "is an input"),
        ("run net.g8 data.npz -o data.npz", 1, "is an input"),
        (f"compare net.onnx net.g8 data.npz {OPTIONS} -o net.g8", 1, "is an input"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(capsys, folder, line, status, words):
    (folder / "link.g8").symlink_to("net.onnx")
    onnx.save(network(), "split.onnx", save_as_external_data=True, location="split.data")
    np.save("none.npy", FRAMES[:0])
    before = contents(folder)
    assert main(line.split()) == status
    output, errors = capsys.readouterr()
    assert (output, errors.count("\n")) == ("", 1)
    assert errors.startswith("gate8: error: ")
    assert words in errors
    assert contents(folder) == before


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
def test_the_external_data_of_a_constant_node_is_an_input_too(capsys, folder, sparse):
    weight = floats(16, 40)
    tensor = numpy_helper.from_array(weight.ravel() if sparse else weight, "w")
    (folder / "w.data").write_bytes(tensor.raw_data)
    external_data_helper.set_external_data(tensor, "w.data")
    tensor.ClearField("raw_data")
    places = numpy_helper.from_array(np.arange(weight.size))
    spread = helper.make_sparse_tensor(tensor, places, weight.shape)
    value = {"sparse_value": spread} if sparse else {"value": tensor}
    nodes = [node("Constant", [], ["w"], **value), node("MatMul", ["x", "w"], ["y"])]
    (folder / "split.onnx").write_bytes(model(nodes, {"x": (1, 16)}).SerializeToString())
    assert main(["quantize", "split.onnx", "-o", "w.data"]) == 1
    assert "w.data is an input" in capsys.readouterr().err
    assert (folder / "w.data").read_bytes() == weight.tobytes()


def test_a_warning_is_one_line_too(capsys):
    gate8.load("net.onnx", fixed={"gain": 1, "h": np.zeros((1, 2, 24))}).save("stateless.g8")
    assert main(["run", "stateless.g8", "frames.npy", "--stream"]) == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("gate8: warning: this model has no state")


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_and_the_command_is_listed(command, name):
    assert f"example: gate8 {name}" in command(f"{name} --help")
    assert name in command("--help")


def test_a_g8_file_needs_neither_torch_nor_onnx():
    script = (
        "import atexit, runpy, sys; sys.modules['onnx'] = None;"
        "atexit.register(lambda: 'torch' in sys.modules and print('torch was imported'));"
        "runpy.run_module('gate8', run_name='__main__')"
    )

    def run(*words):
        return subprocess.run(
            [sys.executable, "-c", script, *words], capture_output=True, text=True
        )

    assert run("--version").stdout == f"gate8 {gate8.__version__}\n"
    listing = run("inspect", "net.g8").stdout
    assert "gru" in listing
    assert "torch was imported" not in listing
    refused = run("inspect", "net.onnx")
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "pip install onnx" in refused.stderr
