"""Exported C as a firmware engineer meets it, built for this machine."""

import platform
import re
import subprocess
from graphlib import TopologicalSorter

import numpy as np
import pytest
import torch

import firmware_harness as harness
import firmware_models
import gate8
import sample_graphs
from bench import cases
from gate8.firmware import sizes as firmware_sizes
from gate8.graph import Graph, Node, Port

SANITIZED = ("-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def model_of(*parts):
    return gate8.Model(Graph(*parts).build())


def small(precision="dynamic"):
    return sample_graphs.model([sample_graphs.cells], [precision])


def self_test(target, folder, *flags):
    program = harness.build(target, sorted(folder.glob("*.c")), folder.with_name("built"), *flags)
    return subprocess.run(program).returncode


def test_every_layer_in_every_precision_stays_inside_its_memory(tmp_path):
    model = gate8.Model(sample_graphs.everything().build())
    calls = [sample_graphs.inputs(seed=seed) for seed in range(5)]
    calls[1]["tokens"][1, 2] = sample_graphs.TOKENS  # fails after the next state is computed
    calls[3]["lengths"][0] = 6
    model.export_c(tmp_path / "c")
    run = harness.run_stream(
        model, tmp_path / "c", harness.GCC, [c.values() for c in calls], *SANITIZED
    )
    listing = (tmp_path / "c/net.c").read_text()
    steps = [re.search(rf"/\* {status}: (\w+) \"", listing) for status in run.statuses]
    assert [step and step[1] for step in steps] == [None, "Embedding", None, "GRU", None]


@pytest.mark.parametrize("case", cases.CASES[1:3] + cases.CASES[4:5], ids=str)
def test_the_cases_export_at_their_examples_shapes(case, tmp_path):
    example = case.inputs()
    model = gate8.export(gate8.quantize(case.build(), case.calibration()), example)
    model.export_c(tmp_path / "c")
    assert self_test(harness.CLANG, tmp_path / "c", "-O0") == 0


@pytest.mark.parametrize("compiler, level", [(harness.GCC, "-O3"), (harness.CLANG, "-O1")], ids=str)
def test_no_compiler_fuses_a_multiply_with_an_add(compiler, level, tmp_path):
    small("float").export_c(tmp_path / "c")
    fusing = ["-march=native"] if platform.machine() == "x86_64" else []
    assert self_test(compiler, tmp_path / "c", level, *fusing) == 0


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_fast_math_does_not_compile(compiler, tmp_path):
    small().export_c(tmp_path)
    for source in set(tmp_path.glob("*.c")) - {tmp_path / "net_test.c"}:
        with pytest.raises(AssertionError, match="without -ffast-math"):
            harness.call(compiler, "-ffast-math", "-E", source)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    "flags",
    [
        "-funsafe-math-optimizations",
        "-ffast-math -fno-finite-math-only",
        "-fassociative-math -fno-signed-zeros -fno-trapping-math",
        "-freciprocal-math",
        "-fno-signed-zeros",
        "-fno-honor-nans",
        "-fno-honor-infinities",
    ],
)
def test_no_part_of_fast_math_builds(compiler, flags, tmp_path):
    small().export_c(tmp_path)
    command = (
        compiler,
        "-O1",
        *flags.split(),
        "-S",
        "-o-",
        tmp_path / "net_g8_firmware_program_run.c",
    )
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode or "remove_fast_math_flags" in done.stdout


def test_helium_kernels_load_no_vector_constant(tmp_path):
    """gcc 12 misjudges the length of such a load, so some models would fail to assemble."""
    sample_graphs.model(precisions=["float", "dynamic"]).export_c(tmp_path)
    (kernels,) = tmp_path.glob("*_g8_tables.c")
    assembly = harness.call(*harness.M55.compiler, "-O2", "-dp", "-S", "-o-", kernels)
    loads = [line for line in assembly.splitlines() if "*mve_mov" in line]
    assert loads
    assert not [line for line in loads if ".L" in line]


def test_every_layer_builds_for_debugging(tmp_path):
    sample_graphs.model(precisions=["float", "dynamic"]).export_c(tmp_path / "c")
    assert self_test(harness.GCC, tmp_path / "c", "-Og") == 0
    harness.compile_runtime(tmp_path, "-Og")  # also the kernels that no sample calls


class TiedDecoders(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(502, 70)
        self.heads = torch.nn.ModuleList(torch.nn.Linear(70, 502) for _ in range(2))
        self.heads[0].weight = self.heads[1].weight = self.table.weight

    def forward(self, words):
        return [head(self.table(words)) for head in self.heads]


@pytest.mark.parametrize("weights", [8, 4])
def test_a_tied_weight_takes_flash_once(weights, tmp_path):
    words = torch.tensor([0, 501, 7])
    model = gate8.export(gate8.quantize(TiedDecoders(), weights=weights), words)
    report = model.export_c(tmp_path / "c")
    assert report.weights < 502 * (72 * weights / 8 + 24)
    calls = [(words.numpy(),), (words.numpy() + 1,)]
    assert harness.run_stream(model, tmp_path / "c", harness.GCC, calls, *SANITIZED).statuses[1]


@pytest.mark.parametrize("weights", [4, 8, 16])
def test_weight_only_layers_stay_inside_their_memory(weights, tmp_path):
    model, x = firmware_models.weight_only(weights)
    model.export_c(tmp_path / "c")
    harness.run_stream(model, tmp_path / "c", harness.GCC, [[x]], *SANITIZED)


@pytest.mark.parametrize("weights", [4, 8, 16])
def test_a_depthwise_filter_takes_flash_as_integers(weights, tmp_path):
    layer = torch.nn.Conv1d(256, 256, 31, groups=256)
    model = gate8.export(gate8.quantize(layer, weights=weights), torch.randn(1, 256, 31))
    assert model.export_c(tmp_path).weights < 256 * (31 * weights / 8 + 12)


@pytest.mark.parametrize("kind", [torch.nn.GRU, torch.nn.LSTM])
@pytest.mark.parametrize("options", [{"num_layers": 2}, {"bidirectional": True}])
def test_wide_layers_go_through_their_gates_in_sections(kind, options, tmp_path):
    x = torch.randn(3, 2, 300) * torch.logspace(-1, 1, 300)
    quantized = gate8.quantize(kind(300, 70, **options), [x] * 9, scheme="static")
    model = gate8.export(quantized, x, carry="bidirectional" not in options)
    report = model.export_c(tmp_path / "c")
    assert "net_g8_ops_layers_recurrent_sections_run.c" in report.files
    calls = [(x.numpy() * gain,) for gain in (1, -0.5, 2)]
    harness.run_stream(model, tmp_path / "c", harness.GCC, calls, *SANITIZED)


def test_the_self_test_notices_a_changed_weight(tmp_path):
    sample_graphs.model([sample_graphs.linear], ["float"]).export_c(tmp_path / "c")
    source = tmp_path / "c/net.c"
    source.write_text(re.sub(r"0x3e(\w{6})", r"0x3d\1", source.read_text(), count=1))
    assert self_test(harness.GCC, tmp_path / "c") == 1


def test_two_whole_folders_link_into_one_cpp_program_with_one_arena(tmp_path):
    small().export_c(tmp_path / "a", "first")
    small("int4").export_c(tmp_path / "b", "second")
    (tmp_path / "main.cpp").write_text("""
        #include "a/first.h"
        #include "b/second.h"
        #include <string.h>
        alignas(8) static char arena[FIRST_ARENA_BYTES + SECOND_ARENA_BYTES];
        int main() {
            static float x[FIRST_IN_X_COUNT] = {1, 2}, y[2][FIRST_OUT_DYNAMIC_CELLS_COUNT];
            static int64_t integers[FIRST_IN_TOKENS_COUNT];
            first_state states[2];
            first_init(&states[0]);
            states[1] = states[0];
            memset(arena, 0xff, sizeof arena);
            first_run(&states[0], x, integers, integers, y[0]);
            first_run_in(arena, &states[1], x, integers, integers, y[1]);
            return first_test() || second_test() || memcmp(y[0], y[1], sizeof y[0]) ? 1 : 42;
        }""")
    harness.call("clang", *sorted(tmp_path.glob("*/*.c")), "main.cpp", "-o", "both", cwd=tmp_path)
    assert subprocess.run(tmp_path / "both").returncode == 42


def test_the_sources_are_the_runtimes_own_and_only_those_needed(tmp_path):
    report = sample_graphs.model([sample_graphs.linear]).export_c(tmp_path, "kws")
    assert sorted(report.files) == sorted(path.name for path in tmp_path.iterdir())
    copied = {path.name.removeprefix("kws_g8_"): path for path in tmp_path.glob("kws_g8_*")}
    assert sorted(name for name in copied if name.endswith(".c")) == [
        "firmware_program_run.c",
        "ops_layers_linear_run.c",
        "ops_layers_product_run.c",
        "tables.c",
    ]
    tables = copied.pop("tables.c").read_text()
    assert re.findall(r"= ([a-z]\w+),", tables) == ["multiply_bytes", "quantize_rows"]
    sources = harness.ROOT / "src"
    originals = {
        "_".join(path.relative_to(sources).parts): path for path in sources.rglob("*.[ch]")
    }
    for name, path in copied.items():
        lines = path.read_text().replace("kws_g8_", "g8_").splitlines()[1:]
        pairs = zip(lines, originals[name].read_text().splitlines(), strict=True)
        assert all(ours == theirs or theirs.startswith('#include "') for ours, theirs in pairs)


def test_no_run_half_recurses_or_needs_more_than_string_h(tmp_path):
    objects = harness.compile_runtime(tmp_path, "-O0")
    TopologicalSorter(harness.call_graph(objects)).prepare()  # raises on a cycle
    symbols = harness.call("arm-none-eabi-nm", *objects)
    assert not re.findall(r" [bBdDC] .*", symbols), "two streams or models would share these"
    outside = set(re.findall(r" U (?!g8_|__aeabi_)(\S+)", symbols))
    assert "memcpy" in outside and outside <= {"memcpy", "memmove", "memset", "memcmp"}


def test_the_report_knows_the_size_of_every_run_half():
    source = harness.ROOT / "src"
    halves = {path.relative_to(source).as_posix() for path in source.rglob("*_run.c")}
    assert halves == set(firmware_sizes.SOURCES)


def test_names_from_the_model_never_become_code(tmp_path):
    names = ["*/ #error /*", "x\\\n??/", 'a"b%s%n@$', "int", "NULL", "état", "a b", "a_b", "A_B"]
    names += ["y" * 300, "y" * 301]
    model = model_of(
        [Port(name, "float32", (2,), f"in{i}") for i, name in enumerate(names)],
        [Port(f"{name}'", "float32", value=f"out{i}") for i, name in enumerate(names)],
        [
            Port(f"{name}''", "float32", (2,), f"old{i}", next=f"out{i}")
            for i, name in enumerate(names)
        ],
        {names[0]: np.float32([1, 2])},
        [
            Node("Sum", [f"in{i}", f"old{i}", names[0]], [f"out{i}"], name=name)
            for i, name in enumerate(names)
        ],
    )
    model.export_c(tmp_path / "c")
    assert self_test(harness.GCC, tmp_path / "c", "-std=c99") == 0
    assert (tmp_path / "c/net.h").read_bytes().isascii()


def test_state_is_read_before_it_is_overwritten(tmp_path):
    """Two pieces swap, one is an output, one stays, one is read late, and one is an input."""
    states = {"a": "b", "b": "a", "c": "sum", "d": "d", "e": "x", "f": "scaled"}
    model = model_of(
        [Port("x", "float32", (3,))],
        [Port(f"{name}_out", "float32", value=name) for name in ("a", "d", "e", "late", "x")],
        [Port(name, "float32", (3,), next=to, initial=f"{name}0") for name, to in states.items()],
        {f"{name}0": np.float32([i, -i, 0.5]) for i, name in enumerate(states)},
        [
            Node("Add", ["c", "x"], ["sum"]),
            Node("Softmax", ["f"], ["soft"]),
            Node("Softmax", ["sum"], ["scaled"]),
            Node("Concat", ["c", "sum", "soft"], ["late"], {"axis": 0}),
        ],
    )
    model.export_c(tmp_path / "c")
    calls = np.random.default_rng(0).normal(size=(5, 1, 3)).astype(np.float32)
    harness.run_stream(model, tmp_path / "c", harness.GCC, calls, *SANITIZED)


def test_a_model_with_no_steps_state_or_elements_still_builds(tmp_path):
    inputs = [Port("x", "int32", ()), Port("empty", "float32", (0, 2))]
    model = model_of(inputs, [Port("y", "int32", value="x"), Port("z", "float32", value="empty")])
    assert model.export_c(tmp_path / "c").multiply_adds == 0
    assert self_test(harness.GCC, tmp_path / "c") == 0


def test_inputs_that_the_self_test_cannot_guess_do_not_stop_the_export(tmp_path):
    model = model_of(
        [Port("letter", "int64", (1,))],
        [Port("y", "float32")],
        [],
        {"a": np.array([97]), "table": np.eye(26, dtype=np.float32)},
        [Node("Sub", ["letter", "a"], ["index"]), Node("Gather", ["table", "index"], ["y"])],
    )
    model.export_c(tmp_path / "c")
    assert self_test(harness.GCC, tmp_path / "c") == 0
    harness.run_stream(
        model, tmp_path / "c", harness.GCC, [[np.array([letter])] for letter in b"gate8"]
    )


def test_shapes_override_the_example_and_carry_over_by_axis_name(tmp_path):
    model = sample_graphs.model([sample_graphs.gru, sample_graphs.cells])
    report = model.export_c(tmp_path / "c", shapes={"x": (7, 3, 8), "lengths": None})
    assert report.multiply_adds == 7 * 8 * 8 * 2 * (3 * 2 * 3 + 3 + 1 + 4)
    given = sample_graphs.inputs(7, 3)
    harness.run_stream(
        model, tmp_path / "c", harness.GCC, [(given["x"], given["tokens"], None)] * 2
    )


def test_multiply_adds_count_sequences_at_their_full_length(tmp_path):
    report = sample_graphs.model([sample_graphs.gru]).export_c(tmp_path)
    assert report.multiply_adds == 2 * 5 * 2 * 2 * 24 * 8
    assert f"{report.multiply_adds:,} multiply-adds" in str(report)
    assert f"{report.flash:,}" in str(report) and f"{report.ram:,}" in str(report)


def test_4_bit_weights_take_half_the_flash_and_tied_ones_are_stored_once(tmp_path):
    def weights(precision, uses):
        builder = sample_graphs.Builder()
        builder.precision = sample_graphs.PRECISIONS[precision]
        builder.graph.inputs, value = [Port("x", "float32", (1, 256))], "x"
        product = builder.product(256, 256)
        for _ in range(uses):
            value = builder.layer("Linear", [value, *product])
        builder.output("y", value)
        return gate8.Model(builder.graph.build()).export_c(tmp_path).weights

    assert weights("dynamic", 1) - weights("int4", 1) == 256 * 256 // 2
    assert weights("dynamic", 3) - weights("dynamic", 1) < 200


def test_a_new_export_drops_the_old_ones_files_and_no_others(tmp_path):
    small().export_c(tmp_path / "c")
    other = small().export_c(tmp_path / "c", "other")
    (tmp_path / "c/net_g8_mine.c").write_text("int mine;")
    linear = sample_graphs.model([sample_graphs.linear])
    report = linear.export_c(tmp_path / "c")
    kept = {*report.files, *other.files, "net_g8_mine.c"}
    assert {path.name for path in (tmp_path / "c").iterdir()} == kept
    linear.export_c(tmp_path / "again")
    for path in (tmp_path / "again").iterdir():
        assert path.read_bytes() == (tmp_path / "c" / path.name).read_bytes()


def test_a_file_of_the_users_is_never_replaced(tmp_path):
    (tmp_path / "main.c").write_text("int main(void);")
    with pytest.raises(gate8.Error, match="main.c exists, and gate8 did not write it"):
        small().export_c(tmp_path, "main")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["int main(void);"]
    with pytest.raises(gate8.Error, match="main.c"):
        small().export_c(tmp_path / "main.c")


FREE = [Port("x", "float32", ("batch", 2))]
REFUSALS = [
    *(
        (small, {"name": name}, "cannot name exported C")
        for name in ["", "2x", "_x", "a-b", "../x"]
    ),
    *(
        (small, {"name": name}, "cannot name exported C")
        for name in ["é", "a\0", "x" * 41, "string"]
    ),
    (small, {"name": None}, "must be a str"),
    (small, {"shapes": (1, 2)}, "must be a dict"),
    (small, {"shapes": {"y": (1,)}}, "no input 'y'. The model takes x, tokens"),
    *(
        (small, {"shapes": {"x": bad}}, "tuple of sizes")
        for bad in [3, (1.5,), (-1,), "ab", [2**70]]
    ),
    (small, {"shapes": {"x": (1,) * 9}}, "input 'x': rank 9"),
    (small, {"shapes": {"x": (2, 5, 9)}}, r"input 'x': its shape must be \(batch, steps, 8\)"),
    (small, {"shapes": {"x": None}}, "input 'x': it is missing"),
    (small, {"shapes": {"x": (2, 5, 8), "tokens": (3, 5)}}, "input 'tokens': axis 0"),
    (
        lambda: model_of(FREE, [Port("y", "float32", value="x")]),
        {},
        r"input 'x' has free sizes.*shapes=\{'x': \(\?, 2\)\}",
    ),
    (
        lambda: model_of(
            [*FREE, Port("sizes", "int64", (1,))],
            [Port("y", "float32")],
            [],
            {},
            [Node("Reshape", ["x", "sizes"], ["y"])],
        ),
        {"shapes": {"x": (1, 2)}},
        "input 'sizes': its values decide a shape.*fixed=",
    ),
    (
        lambda: model_of(
            FREE,
            [Port("y", "float32")],
            [Port("past", "float32", (None, 2), next="y")],
            {},
            [Node("Concat", ["past", "x"], ["y"], {"axis": 0})],
        ),
        {"shapes": {"x": (1, 2)}},
        r"state 'past': a call changes its shape from \(1, 2\) to \(2, 2\)",
    ),
]


@pytest.mark.parametrize("make, options, message", REFUSALS)
def test_a_refusal_says_why_and_writes_nothing(make, options, message, tmp_path):
    with pytest.raises(gate8.Error, match=message):
        make().export_c(tmp_path / "c", **options)
    assert not list(tmp_path.iterdir())
