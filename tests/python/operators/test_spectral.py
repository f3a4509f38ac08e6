"""DFT, Frames, OverlapAdd and Filterbank: against NumPy, and in both ONNX forms."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import gate8
from comparing import assert_same_bits, snr_db
from node_graphs import ExampleGraph, floats, run_op
from onnx_models import exported, run_ort

# Every small case, each radix, the common frame sizes, and lengths with large prime factors.
LENGTHS = [*range(1, 35), 45, 64, 100, 127, 250, 320, 400, 441, 510, 512, 960, 1411, 2048, 6561]
KINDS = {"fft": (0, 0), "ifft": (0, 1), "rfft": (1, 0), "irfft": (1, 1)}  # onesided, inverse


def frames_for(kind, length, count=3):
    ends = {"rfft": (length,), "irfft": (length // 2 + 1, 2)}
    return floats(2, count, *ends.get(kind, (length, 2)))


def dft(kind, x, length):
    onesided, inverse = KINDS[kind]
    return run_op("DFT", x, length, onesided=onesided, inverse=inverse)


def in_both_forms(op, x, *others, **attributes):
    """gate8's result, and ONNX Runtime's from the default and the exact form."""
    example = ExampleGraph(free=True)
    model = gate8.Model(example.build(example.node(op, example.input(x), *others, **attributes)))
    forms = (run_ort(exported(model, exact=exact), example.feed)[0] for exact in (False, True))
    return model(x), *forms


@pytest.mark.parametrize("kind", KINDS)
def test_a_dft_of_any_length_agrees_with_numpy(kind):
    for length in LENGTHS:
        x = frames_for(kind, length)
        given = x.astype(float) if kind == "rfft" else x.astype(float) @ [1, 1j]
        expected = getattr(np.fft, kind)(given, length)
        expected = expected if kind == "irfft" else np.stack([expected.real, expected.imag], -1)
        assert snr_db(expected, dft(kind, x, length)) > 128, length


@pytest.mark.parametrize("length", [14, 21, 400, 512])
def test_the_ends_of_a_real_spectrum_have_no_imaginary_part(length):
    bins = dft("rfft", frames_for("rfft", length), length)
    ends = bins[:, :, [0] if length % 2 else [0, -1], 1]
    assert_same_bits(ends, np.zeros_like(ends))


@pytest.mark.parametrize("kind", KINDS)
def test_frames_side_by_side_have_the_bits_that_they_have_alone(kind):
    for index, length in enumerate(LENGTHS):
        x = frames_for(kind, length, count=16 + index % 19)[0]
        x[3, 0], x[5] = np.nan, 0
        alone = np.concatenate([dft(kind, x[at : at + 3], length) for at in range(0, len(x), 3)])
        assert_same_bits(dft(kind, x, length), alone)


@pytest.mark.parametrize("order", [(0, 1), (1, 0), (0, 0), (0, 1, 1)])
@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft"])
def test_slices_take_the_parts_of_a_spectrum(kind, order):
    onesided, inverse = KINDS[kind]
    for length, count in [(2, 1), (45, 20), (64, 2), (256, 21)]:
        example, x = ExampleGraph(free=True), frames_for(kind, length, count)
        pairs = example.node("DFT", example.input(x), length, onesided=onesided, inverse=inverse)
        parts = [example.node("Slice", pairs, [part], [part + 1], [-1]) for part in order]
        for part, found in zip(order, example.run(*parts), strict=True):
            assert_same_bits(found, dft(kind, x, length)[..., part : part + 1])


@pytest.mark.parametrize("sizes", [None, [1, 1], [2, 0]])
def test_a_split_takes_the_parts_of_a_spectrum(sizes):
    example, x = ExampleGraph(free=True), frames_for("rfft", 64, 20)
    pairs = example.node("DFT", example.input(x), 64, onesided=1)
    parts = example.run(*example.node("Split", pairs, sizes, axis=-1, outputs=2))
    assert [part.shape[-1] for part in parts] == (sizes or [1, 1])
    assert_same_bits(np.concatenate(parts, -1), dft("rfft", x, 64))


@pytest.mark.parametrize("windowed", [False, True])
@pytest.mark.parametrize(("size", "step"), [(2, 1), (14, 20), (45, 9), (64, 16), (400, 160)])
def test_an_stft_has_the_bits_of_its_three_steps(size, step, windowed):
    window = floats(size) if windowed else np.ones(size, "f")
    for batch, count in [(1, 1), (7, 3), (2, 19)]:
        example, x = ExampleGraph(free=True), floats(batch, size + count * step - 1)
        frames = example.node("Frames", example.input(x), size, step)
        frames = example.node("Mul", frames, window) if windowed else frames
        (found,) = example.run(example.node("DFT", frames, size, onesided=1))
        expected = sliding_window_view(x, size, -1)[:, ::step] * window
        assert_same_bits(found, dft("rfft", expected, size))


def test_an_stft_refuses_a_signal_that_is_shorter_than_a_frame():
    example = ExampleGraph(free=True)
    frames = example.node("Frames", example.input(floats(1, 64)), 64, 16)
    model = gate8.Model(example.build(example.node("DFT", frames, 64, onesided=1)))
    with pytest.raises(gate8.Error, match="a frame takes 64 samples"):
        model(floats(1, 63))


def test_a_subnormal_sample_counts_as_zero():
    for count in (1, 20):
        x = frames_for("rfft", 64, count) * np.float32(1e-40)
        assert not dft("rfft", x, 64).any()


def test_a_frame_has_the_same_bits_alone_and_on_several_threads():
    x = frames_for("rfft", 400, count=400)
    gate8.set_num_threads(3)
    try:
        together = dft("rfft", x, 400)
    finally:
        gate8.set_num_threads(1)
    assert_same_bits(together[1, -1], dft("rfft", x[1, -1], 400))
    assert_same_bits(together, dft("rfft", x, 400))


@pytest.mark.parametrize("length", [1, 2, 14, 15, 240])
@pytest.mark.parametrize("kind", KINDS)
def test_a_dft_is_written_as_onnx(kind, length):
    onesided, inverse = KINDS[kind]
    x = frames_for(kind, length)
    ours, close, same = in_both_forms("DFT", x, length, onesided=onesided, inverse=inverse)
    assert snr_db(ours, close) > 80
    assert_same_bits(ours, same)


@pytest.mark.parametrize(("axis", "size", "step"), [(-1, 4, 3), (1, 3, 1), (0, 2, 5), (-2, 7, 2)])
def test_frames_are_windows_along_an_axis(axis, size, step):
    x = floats(3, 7, 12)
    windows = sliding_window_view(x, size, axis)
    expected = windows.take(range(0, windows.shape[axis % 3], step), axis % 3)
    for result in in_both_forms("Frames", x, size, step, axis=axis):
        assert_same_bits(expected, result)


@pytest.mark.parametrize(("size", "step"), [(20, 3), (16, 16), (4, 6), (1, 1)])
def test_overlap_add_adds_the_oldest_frame_first(size, step):
    x = floats(2, 3, 9, size)
    expected = np.zeros((2, 3, 8 * step + size), np.float32)
    for frame in range(9):
        expected[..., frame * step : frame * step + size] += x[..., frame, :]
    ours, close, same = in_both_forms("OverlapAdd", x, step)
    assert_same_bits([expected, expected], [ours, same])
    assert snr_db(expected, close) > 120


def test_a_filterbank_sums_each_band_in_order():
    x, weights, bands = floats(7, 20), floats(21), [(0, 3), (5, 0), (2, 11), (13, 7)]
    expected, taps = np.zeros((7, 4), np.float32), iter(weights)
    for band, (start, width) in enumerate(bands):
        for place in range(start, start + width):
            expected[:, band] += x[:, place] * next(taps)
    listed = np.ravel(bands).tolist()
    ours, close, same = in_both_forms("Filterbank", x, weights, bands=listed, bins=20)
    assert_same_bits([expected, expected], [ours, same])
    assert snr_db(expected, close) > 120


@pytest.mark.parametrize(
    ("op", "others", "attributes", "words"),
    [
        ("Frames", (9, 2), {}, "a frame takes 9 samples"),
        ("Frames", (4, 0), {}, "the step must be from 1"),
        ("DFT", (6,), {"onesided": 1}, r"must end in \(6"),
        ("DFT", (2**23,), {}, "the length must be from 1"),
        ("Filterbank", ([1.0] * 3,), {"bands": [6, 3]}, "band 0 lies outside"),
        ("Filterbank", ([1.0] * 3,), {"bands": [0, 2]}, "take 2 weights"),
    ],
)
def test_a_malformed_node_is_refused(op, others, attributes, words):
    with pytest.raises(gate8.Error, match=words):
        run_op(op, floats(2, 8), *others, **attributes)
