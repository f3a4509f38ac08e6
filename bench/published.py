"""Silero VAD, DTLN and GTCRN as their authors publish them, and the frames that each is fed.

This needs NumPy and ONNX Runtime only, so the benchmark and the tests share it. `data` is always
the folder that docs/internals/data.md describes, and audio is float, mono, at 16 kHz.
"""

import wave
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

Array = NDArray[Any]
Step = Callable[[Array], Array]  # one frame in, one out, state kept inside: a gate8.Stream is one


def recording(path: Path) -> Array:
    """A 16-bit mono WAV file, scaled to [-1, 1)."""
    with wave.open(str(path)) as file:
        if (file.getsampwidth(), file.getnchannels(), file.getframerate()) != (2, 1, 16000):
            raise ValueError(f"{path} is not 16-bit mono at 16 kHz")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
    return np.asarray(samples / 32768, np.float32)


def ort_session(model: Path | bytes) -> Any:
    """ONNX Runtime on one thread, at its default optimisation."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class OrtStep:
    """Steps a model with one input and one output in ONNX Runtime, and feeds its state back."""

    def __init__(
        self, model: Path | bytes, state: Mapping[str, str], fixed: Mapping[str, Any] | None = None
    ) -> None:
        self._session, self._state = ort_session(model), list(state)
        self._feed = {name: np.asarray(value) for name, value in (fixed or {}).items()}
        for port in self._session.get_inputs():
            if port.name in state:
                sizes = [size if isinstance(size, int) else 1 for size in port.shape]
                self._feed[port.name] = np.zeros(sizes, np.float32)
            elif port.name not in self._feed:
                self._input = port.name
        names = [port.name for port in self._session.get_outputs()]
        self._wanted = [next(n for n in names if n not in state.values()), *state.values()]

    def feed(self, frame: Array) -> dict[str, Array]:
        """All that the next call gives the model, were it made with `frame`."""
        return {**self._feed, self._input: frame}

    def __call__(self, frame: Array) -> Array:
        self._feed[self._input] = frame
        results: list[Array] = self._session.run(self._wanted, self._feed)
        self._feed.update(zip(self._state, results[1:], strict=True))
        return results[0]


@dataclass(frozen=True)
class Network:
    """One published file. Open it with `gate8.load(data / file, **options)`."""

    name: str
    file: str
    state: dict[str, str]
    fixed: dict[str, Any] = field(default_factory=dict)
    litert_file: str | None = None  # the authors' own int8 form, if they publish one

    @property
    def options(self) -> dict[str, Any]:
        return {"state": self.state, "fixed": self.fixed}

    def reference(self, data: Path) -> OrtStep:
        """A fresh float stream in ONNX Runtime."""
        return OrtStep(data / self.file, self.state, self.fixed)

    def frames(self, data: Path, audio: Array) -> Array:
        """What this network is fed for `audio`, call by call, when all before it run in float."""
        system = next(system for system in SYSTEMS if self in system.networks)
        recorded = []

        def record(frame: Array) -> Array:
            recorded.append(frame)
            return frame  # no later stage counts, and each network's result broadcasts like this

        system.process([record if n is self else n.reference(data) for n in system.networks], audio)
        return np.stack(recorded)


@dataclass(frozen=True)
class System:
    """Networks, and the signal processing around them. `process` takes a fresh step for each."""

    name: str
    networks: tuple[Network, ...]
    process: Callable[[Sequence[Step], Array], Array]
    recording: str  # one that suits it

    def reference(self, data: Path, audio: Array) -> Array:
        """The result in float, from ONNX Runtime."""
        return self.process([network.reference(data) for network in self.networks], audio)


def run_frames(step: Step, frames: Array) -> Array:
    """The result of each frame in turn."""
    return np.stack([step(frame) for frame in np.ascontiguousarray(frames, np.float32)])


def _windows(audio: Array, size: int, hop: int, tail: int) -> Array:
    """Windows that each end on `hop` new samples, with silence before and `tail` zeros after."""
    padded = np.concatenate([np.zeros(size - hop), audio, np.zeros(tail)])
    return np.lib.stride_tricks.sliding_window_view(padded, size)[::hop]


def _join(windows: Array, hop: int, length: int) -> Array:
    """Adds up overlapping windows that `_windows` cut."""
    count, overlap = len(windows), windows.shape[1] // hop
    hops = np.zeros((count + overlap - 1, hop))
    for part in range(overlap):
        hops[part : part + count] += windows[:, part * hop : (part + 1) * hop]
    return hops[overlap - 1 :].reshape(-1)[:length]


def _speech_probabilities(steps: Sequence[Step], audio: Array) -> Array:
    return run_frames(steps[0], _windows(audio, 576, 512, 0).reshape(-1, 1, 576)).reshape(-1)


def _dtln(steps: Sequence[Step], audio: Array) -> Array:
    spectrum = np.fft.rfft(_windows(audio, 512, 128, 512))
    mask = run_frames(steps[0], abs(spectrum).reshape(-1, 1, 1, 257)).reshape(-1, 257)
    cleaned = run_frames(steps[1], np.fft.irfft(mask * spectrum).reshape(-1, 1, 1, 512))
    return _join(cleaned.reshape(-1, 512), 128, len(audio))


def _gtcrn(steps: Sequence[Step], audio: Array) -> Array:
    taper = np.sin(np.pi * np.arange(512) / 512)  # the root of a periodic Hann window
    spectrum = np.fft.rfft(taper * _windows(audio, 512, 256, 512)).astype(np.complex64)
    cleaned = run_frames(steps[0], spectrum.view(np.float32).reshape(-1, 1, 257, 1, 2))
    return _join(taper * np.fft.irfft(cleaned.reshape(-1, 514).view(np.complex64)), 256, len(audio))


SILERO_VAD = Network("Silero VAD", "silero-vad/silero_vad.onnx", {"state": "stateN"}, {"sr": 16000})
DTLN_1 = Network(
    "DTLN 1",
    "dtln/model_1.onnx",
    {"input_3": "tf_op_layer_stack_2"},
    litert_file="dtln/model_quant_1.tflite",
)
DTLN_2 = Network(
    "DTLN 2",
    "dtln/model_2.onnx",
    {"input_5": "tf_op_layer_stack_5"},
    litert_file="dtln/model_quant_2.tflite",
)
GTCRN_STREAM = Network(
    "GTCRN",
    "gtcrn/gtcrn.onnx",
    {f"{part}_cache": f"{part}_cache_out" for part in ("conv", "tra", "inter")},
)
NETWORKS = (SILERO_VAD, DTLN_1, DTLN_2, GTCRN_STREAM)

SILERO = System("silero", (SILERO_VAD,), _speech_probabilities, "silero-vad/test.wav")
DTLN = System("dtln", (DTLN_1, DTLN_2), _dtln, "speech/noisy.wav")
GTCRN = System("gtcrn", (GTCRN_STREAM,), _gtcrn, "gtcrn/mix.wav")
SYSTEMS = (SILERO, DTLN, GTCRN)
