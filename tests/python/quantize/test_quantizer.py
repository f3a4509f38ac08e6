"""The integers, scales and ranges that the quantizer chooses."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import gate8
from comparing import snr_db
from gate8 import _core
from gate8.api import quantize_with
from gate8.calibration.quantizer import (
    HoldBack,
    Observer,
    Tuner,
    quantize_engine,
    round_weights,
    static_quantizer,
)
from gate8.graph import Graph, Int4, Node, Port, Slot
from gate8.options import ALL_METHODS, Method, Options, Precision
from small_graphs import chain, normal, slots_of

LIMITS = {4: 7, 8: 127, 16: 32512}


def integers(constant):
    if not isinstance(constant, Int4):
        return constant
    halves = np.stack([constant.data & 15, constant.data >> 4], 1).ravel().astype(np.int8)
    return ((halves ^ 8) - 8)[: np.prod(constant.shape)].reshape(constant.shape)


def correlated(rows, width, seed):
    return normal(rows, 6, seed=seed) @ normal(6, width, seed=99) + normal(rows, width) / 20


def gain_db(method, model, calibration, x, **options):
    """How much closer to float one method brings a model, on other data."""
    closeness = []
    for methods in (Method(0), method):
        chosen = replace(
            Options.parse({"scheme": "static"} | options, calibrated=True), methods=methods
        )
        closeness.append(snr_db(model(x), quantize_with(model, calibration, chosen)(x)))
    return closeness[1] - closeness[0]


@pytest.mark.parametrize("bits", LIMITS)
def test_without_data_weights_round_to_nearest(bits):
    weight = normal(5, 33)
    slots = slots_of(gate8.quantize(chain(weight), weights=bits))
    scale = abs(weight).max(1) / np.float32(LIMITS[bits])
    assert np.array_equal(slots[Slot.SCALE], scale)
    assert abs(integers(slots[Slot.WEIGHT]) - weight / scale[:, None]).max() <= 0.505
    alone, scales = round_weights(weight, bits)
    assert np.array_equal(integers(alone), integers(slots[Slot.WEIGHT]))
    assert np.array_equal(scales, scale)


@given(st.floats(-1e30, 1e30), st.floats(0, 1e30))
def test_a_static_range_covers_zero_and_its_ends(low, width):
    scale, zero_point = static_quantizer(low, low + width, 8).tolist()
    assert scale >= 2**-48 and zero_point in range(-128, 128)
    for end in (low, low + width):
        assert -128.51 <= end / scale + zero_point <= 127.51


def test_ranges_are_exact_and_leave_out_rows_that_are_not_finite():
    observer = Observer(chain(normal(8, 37)).engine, sample=False)
    assert observer.ranges().tolist() == [[np.inf, -np.inf]]
    rows = normal(9, 37)
    rows[0, :2] = 100, np.nan
    observer.run(rows)
    assert observer.ranges().tolist() == [[rows[1:].min(), rows[1:].max()]]


def test_clipping_pays_where_tails_are_long():
    rows = normal(2, 40000, 16) * normal(2, 40000, 1, seed=1) ** 2
    assert gain_db(Method.CLIP, chain(normal(8, 16)), *rows, weights=16) > 1


def test_a_rare_large_row_is_not_clipped_for_want_of_being_sampled():
    rows = normal(200_000, 16)
    rows[123_456] *= 5
    model = chain(normal(8, 16))
    assert snr_db(model(rows[[123_456]]), gate8.quantize(model, rows)(rows[[123_456]])) > 15


@pytest.mark.parametrize("options", [{}, {"scheme": "static"}, {"scheme": "dynamic", "weights": 4}])
@pytest.mark.filterwarnings("ignore:the quantized model is poor")  # it clips the outlier
def test_one_outlier_changes_nothing_for_the_other_rows(options):
    model, rows, x = chain(normal(16, 16)), normal(40_000, 16), normal(200, 16, seed=1)
    clean = snr_db(model(x), gate8.quantize(model, rows, **options)(x))
    rows[3, 0] = -9999
    assert snr_db(model(x), gate8.quantize(model, rows, **options)(x)) > clean - 2


def test_a_short_loud_passage_is_no_outlier():
    model, rows = chain(normal(16, 16)), normal(40_000, 16) / 100
    rows[5000:5400] *= 100
    loud = rows[5000:5400]
    observer = Observer(model.engine)
    observer.run(rows)
    assert observer.ranges().tolist() == [[loud.min(), loud.max()]]


def test_a_range_from_few_values_has_room_for_more():
    model, x = chain(normal(16, 16)), normal(5000, 16, seed=1)
    assert gain_db(Method.CLIP, model, normal(32, 16), x) > 2


def test_a_tuner_is_blind_to_the_rows_that_it_holds_back():
    model, rows = chain(normal(8, 40)), correlated(1024, 40, 1)

    def fitted(data, hold_back):
        observer = Observer(model.engine)
        observer.run(data)
        engine = quantize_engine(Tuner(observer, hold_back=hold_back), Precision("static", 4))
        return gate8.Model(engine).to_bytes()

    rows[320:352] *= 3
    spared = np.delete(rows[:768], np.s_[320:352], 0)
    assert fitted(rows, HoldBack(((0.75, 1),), loudest=True)) == fitted(spared, None)
    assert fitted(rows, None) != fitted(spared, None)


@pytest.mark.parametrize("scheme", ["static", "dynamic"])
@pytest.mark.parametrize("bits", [(4, 8), (8, 8), (16, 8), (8, 16), (16, 16)])
def test_the_estimate_of_noise_is_near_what_a_run_finds(scheme, bits):
    model, rows = chain(normal(32, 64), bias=False), normal(1000, 64, seed=1)
    observer, precision = Observer(model.engine), Precision(scheme, *bits)
    observer.run(rows)
    tuner = Tuner(observer, Method.CLIP)
    found = snr_db(model(rows), quantize_engine(tuner, precision).run(rows)[0])
    assert -10 * np.log10(tuner.noise(precision)[0]) == pytest.approx(found, abs=1)


def test_balancing_pays_where_inputs_differ_widely():
    sizes = np.geomspace(1, 200, 32, dtype=np.float32)
    model, rows = chain(normal(64, 32) / sizes), normal(2, 2000, 32) * sizes
    assert gain_db(Method.BALANCE, model, *rows) > 15


def test_even_inputs_get_no_balance():
    assert slots_of(gate8.quantize(chain(normal(64, 32)), normal(500, 32)))[Slot.BALANCE] is None


@pytest.mark.parametrize("width", [40, 600])
def test_rounding_for_the_data_pays_at_four_bits(width):
    model, rows = chain(normal(35, width)), [correlated(2000, width, seed) for seed in (1, 2)]
    assert gain_db(Method.ROUND_FOR_DATA, model, *rows, weights=4) > 8


@pytest.mark.parametrize("layer", [nn.Conv1d, nn.ConvTranspose1d])
def test_each_group_is_rounded_for_its_own_inputs(layer):
    model = layer(48, 16, 3, groups=2).requires_grad_(False)
    rows = [torch.tensor(correlated(3000, 48, seed)).T[None] for seed in (1, 2)]
    assert gain_db(Method.ROUND_FOR_DATA, model, *rows, weights=4) > 5


def test_one_row_of_data_does_little_harm():
    model, x = chain(normal(32, 64)), normal(500, 64, seed=1)
    assert gain_db(ALL_METHODS, model, x[:1], x, scheme="dynamic") > -1


def test_pruned_weights_stay_zero():
    weight = normal(16, 40) * (normal(16, 40, seed=1) > 0)
    quantized = gate8.quantize(chain(weight), correlated(1000, 40, 1), weights=4)
    assert not integers(slots_of(quantized)[Slot.WEIGHT])[weight == 0].any()


@pytest.mark.parametrize("size", [1e-9, 1e15])
def test_the_size_of_the_data_does_not_matter(size):
    model = chain(normal(16, 40), bias=False)
    rows = correlated(500, 40, 1) * np.float32(size)
    assert snr_db(model(rows), gate8.quantize(model, rows)(rows)) > 35


def test_the_same_data_gives_the_same_file_on_every_kernel_set():
    rows = correlated(20000, 70, 1) * np.geomspace(1, 100, 70, dtype=np.float32)
    files = set()
    try:
        for name in _core.kernel_sets():
            _core.cap_isa(name)
            files.add(gate8.quantize(chain(normal(40, 70), normal(9, 40)), rows).to_bytes())
    finally:
        _core.cap_isa(None)
    assert len(files) == 1


@pytest.mark.parametrize("options", [{}, {"overrides": {"fc1": {"scheme": "dynamic"}}}])
def test_a_shared_weight_stays_shared(options):
    weight, rows = normal(24, 24) / 5, correlated(500, 24, 1)
    model = chain(weight, weight)
    quantized = gate8.quantize(model, rows, **options)
    first, second = Graph.of(quantized.engine).nodes
    assert first.inputs[1:4] == second.inputs[1:4]
    assert [layer.float_bytes for layer in gate8.report(quantized).layers] == [4 * 24 * 25, 0]
    assert snr_db(model(rows), quantized(rows)) > 28


def test_weights_that_are_not_finite_are_refused_by_name():
    weight = normal(8, 8)
    weight[3, 3] = np.inf
    with pytest.raises(gate8.Error, match="fc1.*weights hold NaN or infinity"):
        gate8.quantize(chain(normal(8, 8), weight))


def test_a_sum_too_deep_for_int32_stays_float_and_says_so():
    model = chain(normal(2, 65537))
    with pytest.warns(gate8.QuantizationWarning, match="fc0 stays float.*65,536") as caught:
        (layer,) = gate8.report(gate8.quantize(model)).layers
    assert layer.scheme == "float" and "65,536" in layer.reason
    assert caught[0].filename == __file__
    with pytest.raises(gate8.Error, match="fc0 cannot be quantized"):
        gate8.quantize(model, strict=True)


def test_a_layer_that_the_data_never_reaches_becomes_dynamic():
    graph = Graph.of(chain(normal(8, 8)).engine)
    graph.inputs.append(Port("rare", "bool", ()))
    graph.nodes.append(Node("Linear", ["y0", "w0"], ["z"], name="branch", guard="rare"))
    graph.nodes[1].inputs[1], graph.constants["w1"] = "w1", normal(8, 8)
    graph.nodes.append(Node("If", ["rare", "z", "y0"], ["y"]))
    graph.outputs = [Port("y", "float32")]
    model, data = gate8.Model(graph.build()), [(normal(4, 8), np.array(False))]
    with pytest.warns(gate8.QuantizationWarning, match="branch: calibration never reached it"):
        quantized = gate8.quantize(model, data)
    assert [layer.scheme for layer in gate8.report(quantized).layers] == ["static", "dynamic"]
    reached, missed = gate8.compare(model, quantized, data).layers
    assert reached.snr_db > 30 and missed.snr_db is None


def test_calibration_on_zeros_warns():
    with pytest.warns(gate8.QuantizationWarning, match="fc0: calibration gave it only zeros"):
        gate8.quantize(chain(normal(8, 8)), np.zeros((4, 8), np.float32))


def test_a_state_that_was_only_seen_at_zero_is_not_crushed():
    cell, x, hidden = (
        nn.GRUCell(16, 16).requires_grad_(False),
        torch.randn(99, 16),
        torch.rand(99, 16),
    )
    assert snr_db(cell(x, hidden), gate8.quantize(cell, x)(x, hidden)) > 35


def test_a_quantized_model_is_not_quantized_again():
    with pytest.raises(gate8.Error, match="fc0 is quantized already"):
        gate8.quantize(gate8.quantize(chain(normal(8, 8))))
