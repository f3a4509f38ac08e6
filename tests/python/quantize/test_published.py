"""Published models keep their accuracy on a recording that calibration has not heard."""

import numpy as np
import pytest

import gate8
from bench.published import DTLN, GTCRN, SILERO, recording
from comparing import snr_db


def quantized(system, data, audio, **options):
    return [
        gate8.quantize(
            data / network.file,
            None if audio is None else list(network.frames(data, audio)),
            **network.options,
            **options,
        )
        for network in system.networks
    ]


def result(system, models, audio):
    return system.process([model.stream() for model in models], audio)


def si_snr_db(clean, estimate):
    clean, estimate = clean - clean.mean(), estimate - estimate.mean()
    return snr_db(clean * np.dot(clean, estimate) / np.dot(clean, clean), estimate)


@pytest.mark.filterwarnings("error::gate8.QuantizationWarning")
@pytest.mark.parametrize("static", [False, True], ids=["dynamic", "static"])
@pytest.mark.parametrize(("system", "loss_db"), [(DTLN, 0.25), (GTCRN, 0.5)], ids=["dtln", "gtcrn"])
def test_a_denoiser_loses_little(data, system, loss_db, static):
    noisy, clean = (recording(data / "speech" / f"{name}.wav") for name in ("noisy", "clean"))
    models = quantized(system, data, recording(data / "gtcrn/mix.wav") if static else None)
    before = si_snr_db(clean, system.reference(data, noisy))
    assert before - si_snr_db(clean, result(system, models, noisy)) < (loss_db if static else 0.2)
    layers = [one for model in models for one in gate8.report(model).layers]
    assert all(one.weights == 8 or "filterbank" in one.reason for one in layers)


@pytest.mark.parametrize(
    ("options", "least_db", "flips"),
    [({}, 22, 0.016), ({"min_snr_db": 40}, 36, 0.002)],
    ids=["static", "searched"],
)
def test_the_voice_detector_decides_as_in_float(data, options, least_db, flips):
    tuning, audio = np.split(recording(data / SILERO.recording), [20 * 16000])
    models = quantized(SILERO, data, tuning, **options)
    expected, actual = SILERO.reference(data, audio), result(SILERO, models, audio)
    assert snr_db(expected, actual) > least_db
    assert np.mean((expected > 0.5) != (actual > 0.5)) <= flips
    assert gate8.report(models[0]).bytes < 0.28 * gate8.report(models[0]).float_bytes


def test_compare_finds_the_detectors_guilty_layer_inside_its_branch(data):
    (network,) = SILERO.networks
    frames = network.frames(data, recording(data / SILERO.recording)[:160000])
    inputs = [(frame, np.array(16000)) for frame in frames]
    with pytest.warns(gate8.QuantizationWarning, match="else_branch.*never reached"):
        model = gate8.quantize(data / network.file, inputs, state=network.state)
    layers = gate8.compare(data / network.file, model, inputs, state=network.state).layers
    layers = [layer for layer in layers if "stft" not in layer.name]  # those are FFTs
    ran = [layer for layer in layers if layer.snr_db is not None]
    assert len(ran) == len(layers) / 2
    assert "encoder" in min(ran, key=lambda layer: layer.output_snr_db).name


def test_a_stream_does_not_drift_through_sound_and_silence(data):
    sound = recording(data / "speech/noisy.wav")[:80000]
    audio = np.tile(np.concatenate([sound, 0 * sound]), 10)
    floats = [gate8.load(data / network.file, **network.options) for network in DTLN.networks]
    expected, actual = (
        result(DTLN, models, audio).reshape(10, -1)
        for models in (floats, quantized(DTLN, data, sound))
    )
    assert snr_db(expected[-1], actual[-1]) > snr_db(expected[0], actual[0]) - 3
