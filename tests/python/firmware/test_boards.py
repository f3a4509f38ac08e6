"""Exported C on emulated Cortex-M boards: the desktop's bits, and the bars on size and work."""

import numpy as np
import pytest

import firmware_harness as harness
import firmware_models
import gate8
import sample_graphs
from gate8.graph import Port

KB = 1024
BOARDS = pytest.mark.parametrize("board", [harness.M4, harness.M55], ids=str)


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    """Case 6, on a stream that also holds silence, extremes and, at its end, a NaN."""
    model, calls = firmware_models.cell()
    frame = calls[0][0]
    calls += [(frame * np.float32(gain),) for gain in (0, 1e-42, 1e-13, 1e-11, 1e30, 1)]
    calls.append((np.where(frame > 2, np.float32("nan"), frame),))
    folder = tmp_path_factory.mktemp("cell") / "c"
    return model, folder, calls, model.export_c(folder)


@pytest.mark.parametrize("level", ["-O2", "-Os"])
@pytest.mark.parametrize(
    "board, most_per_multiply_add", [(harness.M4, 2), (harness.M55, 0.4)], ids=str
)
def test_case_6_keeps_its_bits_within_the_bars(cell, board, most_per_multiply_add, level):
    model, folder, calls, report = cell
    run = harness.run_stream(model, folder, board, calls, level)
    found = harness.footprint(run)
    assert found.code <= 16 * KB and found.weights <= 108 * KB and found.ram <= 6 * KB
    assert report.weights == pytest.approx(found.weights, rel=0.001)
    assert report.flash == pytest.approx(found.code + found.weights, rel=0.05)
    assert report.ram == pytest.approx(found.ram, abs=256)  # the stack is an estimate
    if (board, level) == (harness.M4, "-O2"):
        stale = "run scripts/firmware_sizes.py"
        assert report.code == pytest.approx(found.code, rel=0.05), stale

    assert report.multiply_adds == 2 * 3 * 128 * 128
    _, in_products = harness.instructions(board, run)
    assert 1 / 16 < in_products / report.multiply_adds <= most_per_multiply_add


@pytest.mark.parametrize(
    "board, flags",
    [
        (harness.M0, ["-Os"]),
        (harness.RISCV, ["-O2"]),
        (harness.M4, ["-Og"]),
        (harness.M7, ["-O3"]),
        (harness.M4, ["-O0"]),
        (harness.M55, ["-O0"]),
    ],
    ids=str,
)
def test_other_cores_and_levels_give_the_same_bits(cell, board, flags):
    model, folder, calls, _ = cell
    harness.run_stream(model, folder, board, calls[-10:], *flags)


def test_the_self_test_passes_on_a_board_when_clang_builds_it(cell, tmp_path):
    clang = harness.with_clang(harness.M4)
    harness.execute(clang, harness.build(clang, sorted(cell[1].glob("*.c")), tmp_path, "-O2"))


@BOARDS
def test_the_spoken_digit_gru_streams_with_the_desktops_bits(board, tmp_path):
    model, calls = firmware_models.digits()
    model.export_c(tmp_path / "c")
    harness.run_stream(model, tmp_path / "c", board, calls, "-O1")


def test_a_sparse_gru_takes_half_the_instructions_and_flash(tmp_path):
    costs = []
    for density in (1, 0.34):
        model, calls = firmware_models.digits(density)
        report = model.export_c(tmp_path / str(density))
        run = harness.run_stream(model, tmp_path / str(density), harness.M4, calls[:5], "-O2")
        found = harness.footprint(run)
        instructions, _ = harness.instructions(harness.M4, run)
        costs.append([instructions, found.code + found.weights, report.multiply_adds])
    instructions, flash, multiply_adds = np.divide(costs[1], costs[0])
    assert instructions <= 0.55 and flash <= 0.5
    assert multiply_adds == pytest.approx(0.34, abs=0.01)


def test_an_lstm_of_128_takes_little_more_ram_than_its_state(tmp_path):
    model, calls = firmware_models.lstm()
    model.export_c(tmp_path / "c")
    run = harness.run_stream(model, tmp_path / "c", harness.M4, calls[:5], "-O2")
    assert harness.footprint(run).ram - run.stack <= 3 * KB


@pytest.mark.parametrize("board", [harness.M0, harness.M4, harness.M55], ids=str)
def test_sparse_weights_of_any_bits_give_the_desktops_bits(board, tmp_path):
    model = sample_graphs.model([sample_graphs.pruned], ["static", "int4", "int16"])
    model.export_c(tmp_path / "c")
    calls = [sample_graphs.inputs(seed=seed).values() for seed in range(2)]
    harness.run_stream(model, tmp_path / "c", board, calls, "-O1")


@BOARDS
def test_gtcrn_streams_with_the_desktops_bits(board, data, tmp_path):
    model, calls = firmware_models.gtcrn(data, 16)
    model.export_c(tmp_path / "c")
    harness.run_stream(model, tmp_path / "c", board, calls, "-O1")


@pytest.mark.parametrize("board", [harness.M0, harness.M4, harness.M55], ids=str)
@pytest.mark.parametrize("weights", [4, 16])
def test_weight_only_layers_give_the_desktops_bits(board, weights, tmp_path):
    model, x = firmware_models.weight_only(weights)
    model.export_c(tmp_path / "c")
    harness.run_stream(model, tmp_path / "c", board, [[x]], "-O1")


def ragged_products():
    """Every length of a last chunk and of a last panel, with weights of 4, 8 and 16 bits."""
    builder = sample_graphs.Builder()
    builder.graph.inputs = [Port(f"x{depth}", "float32", (5, depth)) for depth in range(8, 42)]
    for port in builder.graph.inputs:
        for name in ("dynamic", "int4", "int16"):
            builder.precision = sample_graphs.PRECISIONS[name]
            depth = port.shape[1]
            product = builder.product(
                2 * (depth % 5 + 1) if name == "int4" else depth % 7 + 1, depth
            )
            builder.output(f"{name}{depth}", builder.layer("Linear", [port.name, *product]))
    random = np.random.default_rng(0)
    offsets = np.array([[0], [9], [-9], [1], [0]])  # the zero point reaches both of its ends
    inputs = [np.float32(random.normal(offsets, 1, port.shape)) for port in builder.graph.inputs]
    return gate8.Model(builder.graph.build()), inputs


@BOARDS
def test_products_of_any_size_are_exact(board, tmp_path):
    model, inputs = ragged_products()
    model.export_c(tmp_path / "c")
    harness.run_stream(model, tmp_path / "c", board, [inputs], "-O1")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_every_layer_and_function_has_the_desktops_bits_on_helium(compiler, tmp_path):
    builder = sample_graphs.build()
    edges = [0, -0.0, 1, -1, 0.5, 1.5, -2.5, 3e38, -3e38, 100, -100, np.inf, -np.inf, np.nan]
    values = np.float32([*edges, *np.random.default_rng(0).normal(0, 3, 23)])
    builder.graph.inputs += [Port("a", "float32", (37, 1)), Port("b", "float32", (1, 37))]
    unary = "Neg Abs Sign Floor Ceil Round Relu Sqrt Exp Expm1 Log Log1p Sigmoid Tanh Erf"
    for op in [*unary.split(), "Sin", "Cos", "Atan"]:
        builder.output(op, builder.node(op, ["b"]))
    for op in ["Add", "Sub", "Mul", "Min", "Max"]:
        builder.output(op, builder.node(op, ["a", "b"]))
    for op in ["Sum", "SumSquare", "L1", "Prod", "Min", "Max"]:
        for axis in (1, 2):
            axes = builder.constant(np.array([axis]))
            builder.output(f"{op}{axis}", builder.node(f"Reduce{op}", ["x", axes]))
    for op in ("Div", "Pow", "Atan2"):  # of numbers that give no subnormal result
        builder.output(op, builder.node(op, ["x", builder.floats((5, 1), 0.5, 2)]))
    model = gate8.Model(builder.graph.build())
    calls = [
        (*sample_graphs.inputs(seed=seed).values(), values[:, None], values[None])
        for seed in (0, 1)
    ]
    model.export_c(tmp_path / "c")
    calls[1][0][0, 3, 2] = np.nan
    board = harness.M55 if compiler == "gcc" else harness.with_clang(harness.M55)
    harness.run_stream(model, tmp_path / "c", board, calls, "-O1")
