"""Silero VAD, DTLN and GTCRN, as their authors publish them."""

import numpy as np
import pytest

import gate8
from bench import published
from bench.published import DTLN_1, NETWORKS, SILERO_VAD, SYSTEMS, OrtStep, recording, run_frames
from comparing import snr_db
from onnx_models import exported


def by_name(item):
    return item.name


@pytest.mark.parametrize("system", SYSTEMS, ids=by_name)
def test_float_stays_within_1e_4_of_onnx_runtime_over_a_whole_recording(data, system):
    audio = recording(data / system.recording)
    steps = [gate8.load(data / net.file, **net.options).stream() for net in system.networks]
    assert abs(system.process(steps, audio) - system.reference(data, audio)).max() < 1e-4


@pytest.mark.parametrize("network", NETWORKS, ids=by_name)
def test_only_fixed_tables_stay_float_and_each_has_its_own_name(data, network):
    layers = gate8.report(gate8.quantize(data / network.file, **network.options)).layers
    for layer in layers:
        assert layer.weights == 8 or layer.reason.startswith(("a Fourier table", "a filterbank"))
    assert len({layer.name for layer in layers}) == len(layers)


@pytest.mark.parametrize(("rate", "samples"), [(16000, 576), (8000, 288)])
def test_silero_picks_its_branch_at_run_time_and_takes_any_batch(data, rate, samples):
    path = data / SILERO_VAD.file
    frames = recording(data / "silero-vad/test.wav")[: 30 * samples].reshape(10, 3, samples)
    session, state = published.ort_session(path), np.zeros((2, 3, 128), np.float32)
    models = [gate8.load(path, state=SILERO_VAD.state)]
    models.append(gate8.load(exported(models[0]), state={"state": "state_out"}))
    streams = [model.stream() for model in models]
    for frame in frames:
        expected, state = session.run(None, {"input": frame, "state": state, "sr": np.array(rate)})
        for stream in streams:
            np.testing.assert_allclose(stream(frame, rate), expected, atol=1e-5)


def test_a_fixed_rate_folds_the_other_network_away(data):
    both, one = (gate8.load(data / SILERO_VAD.file, fixed=f) for f in (None, SILERO_VAD.fixed))
    assert [spec.name for spec in one.inputs] == ["input", "state"]
    assert gate8.report(one).bytes < 0.6 * gate8.report(both).bytes


@pytest.mark.parametrize("exact", [False, True], ids=["default", "exact"])
@pytest.mark.parametrize("network", NETWORKS, ids=by_name)
def test_the_quantized_model_exports_and_streams_in_onnx_runtime(data, network, exact):
    frames = network.frames(data, recording(data / "speech/noisy.wav")[16000:24000])
    quantized = gate8.quantize(data / network.file, **network.options)
    proto = exported(quantized, exact)
    step = OrtStep(proto.SerializeToString(), {name: f"{name}_out" for name in network.state})
    expected, actual = run_frames(quantized.stream(), frames), run_frames(step, frames)
    assert snr_db(expected, actual) > (35 if exact else 20)
    if exact and network in (SILERO_VAD, DTLN_1):  # the others hold reductions, in ORT's own order
        np.testing.assert_array_equal(actual, expected)
