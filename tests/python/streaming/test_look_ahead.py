"""A model that looks ahead streams with a delay, on every target, and a flush gives the rest."""

import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import firmware_harness as harness
import gate8
from comparing import assert_same_bits, snr_db
from exporting import Net
from onnx_models import exported, run_ort
from streams import streamed

pytestmark = pytest.mark.filterwarnings("error::gate8.QuantizationWarning")


def masked(net, wave):
    bins = torch.stft(wave, 32, 8, window=net.window, return_complex=True)
    steps = net.gru(net.conv(bins.abs().log1p()).mT)[0]
    cleaned = torch.istft(bins * steps.mT.sigmoid(), 32, 8, window=net.window)
    return cleaned, steps[:, -1]


@pytest.fixture(scope="module")
def denoiser():
    torch.manual_seed(0)
    layers = {"conv": nn.Conv1d(17, 16, 5, padding=2), "gru": nn.GRU(16, 17, batch_first=True)}
    module = Net(masked, window=torch.hann_window(32), **layers)
    return module, gate8.export(module, torch.randn(1, 80), carry=True)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize("length", [24, 200, 205])
def test_a_centred_denoiser_gives_pytorchs_clip_at_any_length(denoiser, length):
    module, model = denoiser
    wave = noise(2, length)
    assert snr_db(module(torch.tensor(wave)), model(wave)) > 100
    assert_same_bits(model(wave)[0], streamed(model, wave, [8, 8, 40]))


def test_the_delay_is_what_the_windows_need(denoiser):
    model = denoiser[1]
    # Half a frame at each end, and two frames for the convolution. The last step has no time axis.
    assert (model.chunk, [spec.delay for spec in model.outputs]) == (8, [16 + 16 + 2 * 8, 0])
    assert "(delay 48)" in repr(model)


def test_a_flush_gives_final_values_and_starts_the_stream_again(denoiser):
    model, wave = denoiser[1], noise(3, 96)
    stream = model.stream()
    assert [part.size for part in stream.flush()] == [0, 0]
    first = stream(wave)
    copies = stream.copy(), pickle.loads(pickle.dumps(stream))
    tail, last_step = stream.flush()
    assert_same_bits((model(wave)[0][:, -48:], model(wave)[1]), (tail, last_step))
    assert_same_bits([(tail, last_step)] * 2, [copy.flush() for copy in copies])
    assert_same_bits(first, stream(wave))


def test_a_flush_that_fails_leaves_the_stream_as_it_was(denoiser):
    model, wave = denoiser[1], noise(1, 64)
    stream = model.stream()
    stream(wave)
    saved = stream.save_state()
    with pytest.raises(gate8.Error):
        stream.flush(noise(2, 5))
    with pytest.raises(gate8.Error, match="multiples of 8 frames, not 5"):
        stream(wave[:, :5])
    assert stream.save_state() == saved


def test_a_signal_that_is_too_short_for_the_model_is_an_error():
    model = gate8.export(nn.Conv1d(2, 2, 5), torch.randn(1, 2, 9), carry=True)
    with pytest.raises(gate8.Error, match="has 4 frames.*at least 5"):
        model(noise(1, 2, 4))


def test_a_causal_model_has_no_delay_and_nothing_to_flush():
    module = Net(lambda net, x: net.gru(x)[0], gru=nn.GRU(4, 6, batch_first=True))
    model = gate8.export(module, torch.randn(1, 3, 4), carry=True)
    stream = model.stream()
    first = stream(noise(2, 5, 4))
    assert [spec.name for spec in model.states] == ["gru.hidden"]
    assert (model.outputs[0].delay, stream.flush().shape) == (0, (2, 0, 6))
    assert_same_bits(first, stream(noise(2, 5, 4)))


def test_an_input_without_time_keeps_its_value_through_the_flush():
    module = Net(
        lambda net, x, speaker: net.conv(x) * speaker[..., None],
        conv=nn.Conv1d(2, 2, 5, padding=2),
    )
    model = gate8.export(module, (torch.randn(1, 2, 9), torch.randn(1, 2)), carry=True)
    x, speaker, stream = noise(3, 2, 9), noise(3, 2), model.stream()
    joined = np.concatenate([stream(x, speaker), stream.flush()], 2)
    assert snr_db(module(torch.tensor(x), torch.tensor(speaker)), joined[..., 2:]) > 100


def test_a_fixed_chunk_takes_several_calls_to_flush(denoiser):
    module, free = denoiser
    model = gate8.export(module, torch.randn(1, 80), carry=True, shapes={"x": (1, 16)})
    wave = noise(1, 99)
    assert_same_bits(free(wave), model(wave))
    assert_same_bits(free(wave)[0], streamed(model, wave, 16))
    with pytest.raises(gate8.Error, match="shapes=.*multiples of 8"):
        gate8.export(module, torch.randn(1, 80), carry=True, shapes={"x": (1, 12)})


def test_streams_at_different_places_run_together(denoiser):
    model, wave = denoiser[1], noise(1, 80)
    together, alone = ([model.stream(), model.stream()] for _ in range(2))
    together[0](wave), alone[0](wave)
    results = model.run_streams(together, [wave, wave])
    assert_same_bits([stream(wave) for stream in alone], [[*one.values()] for one in results])


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate"])
def test_onnx_pads_by_the_clock_too(mode):
    module = Net(
        lambda net, x: net.gru(net.conv(functional.pad(x, (3, 2), mode)).mT)[0],
        conv=nn.Conv1d(8, 8, 6),
        gru=nn.GRU(8, 8, batch_first=True),
    )
    model = gate8.export(gate8.quantize(module), torch.randn(1, 8, 9), carry=True)
    proto, clip, parts = exported(model, exact=True), noise(1, 8, 12), []
    state, delay = model.stream().state, model.outputs[0].delay
    for position in range(12 + delay):
        if position == 12:
            state["stream.clock"] = np.array([12, 12])
        y, *following = run_ort(proto, {"x": clip[..., [position % 12]], **state})
        state = dict(zip(state, following, strict=True))
        parts.append(y)
    assert_same_bits(model(clip), np.concatenate(parts, 1)[:, delay:])


DRIVER = """
#include <stdio.h>
#include "net.h"
int main(void) {
    static net_state state;
    float wave[NET_IN_X_COUNT], cleaned[NET_OUT_OUTPUT_0_COUNT], last[NET_OUT_OUTPUT_1_COUNT];
    net_init(&state);
    if (net_flush(&state, cleaned, last) != -1 || NET_OUT_OUTPUT_0_TAIL != NET_OUT_OUTPUT_0_DELAY)
        return 1;
    for (int signal = 0; signal < 2; signal++)
        for (int call = 0; call < 4 + NET_FLUSH_CALLS; call++) {
            for (int i = 0; i < NET_IN_X_COUNT; i++)
                wave[i] = (float)((call * NET_IN_X_COUNT + i) % 7);
            if (call < 4 ? net_run(&state, wave, cleaned, last) : net_flush(&state, cleaned, last))
                return 2;
            for (int i = 0; i < NET_OUT_OUTPUT_0_COUNT; i++)
                printf("%a ", (double)cleaned[i]);
        }
    return 0;
}
"""


def test_firmware_flushes(denoiser, tmp_path):
    model = gate8.quantize(denoiser[1])
    model.export_c(tmp_path / "c", shapes={"x": (1, 32)})
    (tmp_path / "driver.c").write_text(DRIVER)
    sources = [tmp_path / "driver.c", *(tmp_path / "c").glob("*.c")]
    program = harness.build(harness.GCC, sources, tmp_path / "built", f"-I{tmp_path / 'c'}")
    printed = np.float32([float.fromhex(word) for word in harness.call(program).split()])
    clip = model(np.float32(np.arange(128) % 7)[None])[0][0]
    assert_same_bits(np.tile(np.pad(clip, (48, 16)), 2), printed)


def test_a_cortex_m4_gives_the_desktops_bits(denoiser, tmp_path):
    model = gate8.quantize(denoiser[1])
    model.export_c(tmp_path / "c", shapes={"x": (1, 8)})
    calls = [(hop,) for hop in noise(12, 1, 8)]
    harness.run_stream(model, tmp_path / "c", harness.M4, calls)
