"""Audio files, and how their samples become the input of a model."""

import io
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np

from gate8.errors import Error
from gate8.files import PathLike, write_file
from gate8.graph import Array
from gate8.graph.streaming import TimeAxis
from gate8.signature import Spec

SUFFIXES = (".wav", ".flac", ".ogg", ".mp3", ".aiff")
RATE_KEYS = ("sample_rate", "sampling_rate", "sr")  # under which models state their rate


def is_audio(path: PathLike) -> bool:
    """By the path's extension."""
    return Path(os.fsdecode(path)).suffix.lower() in SUFFIXES


def stated_rate(facts: Mapping[str, object]) -> int | None:
    """The sample rate among a model's metadata, fixed inputs or attributes, if it has one."""
    for key, value in facts.items():
        text = str(value).strip().removesuffix(".0") if key.lower() in RATE_KEYS else ""
        if text.isdecimal() and int(text):
            return int(text)
    return None


@dataclass(frozen=True)
class Recording:
    """The contents of an audio file."""

    label: str
    samples: Array  # float32 [channels, frames], with full scale at 1
    rate: int

    @staticmethod
    def read(path: PathLike, model_rate: int | None) -> "Recording":
        """Refuses a file that has another rate than the model."""
        label, soundfile = os.fsdecode(path), _soundfile(path)
        try:
            with open(label, "rb") as file:
                samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
        except OSError as cause:
            raise Error(f"{label} cannot be read: {cause.strerror or cause}") from None
        except soundfile.LibsndfileError as cause:
            raise Error(f"{label} cannot be read as audio: {cause.error_string}") from None
        if not samples.size:
            raise Error(f"{label} holds no samples")
        if model_rate not in (None, rate):
            raise Error(
                f"{label} has a sample rate of {rate} Hz, but the model is for {model_rate} Hz. "
                "Resample the file."
            )
        return Recording(label, np.ascontiguousarray(samples.T), rate)

    def write(self, path: Path) -> None:
        """In the format of the path's extension, with that format's usual encoding."""
        soundfile, contents = _soundfile(path), io.BytesIO()
        try:
            soundfile.write(contents, self.samples.T, self.rate, format=path.suffix[1:])
        except soundfile.LibsndfileError as cause:
            raise Error(f"{path} cannot be written: {cause.error_string}") from None
        write_file(path, contents.getvalue())


@dataclass(frozen=True)
class WaveformInput:
    """An input of a `gate8.Model`, as a place for samples."""

    spec: Spec
    axis: int  # of time
    channels: int  # that it takes at once

    @staticmethod
    def of(spec: Spec, time: TimeAxis | None, recording: Recording) -> "WaveformInput":
        """Time is the model's own time axis, or else the one axis that is left for it."""
        shape = spec.shape or (1, None)
        batch = int(len(shape) > 1 and not isinstance(shape[0], int))
        wide = [axis for axis in range(batch, len(shape)) if shape[axis] != 1]
        axis = time.axis if time else max(wide, default=0, key=lambda x: _size_or_huge(shape[x]))
        others = [shape[x] for x in wide if x != axis and isinstance(shape[x], int)]
        if others not in ([], [len(recording.samples)]) or spec.dtype not in ("float32", "int16"):
            raise Error(
                f"{recording.label} has {len(recording.samples)} channels of samples, which do not "
                f"fit the input {spec}. If the model takes features, compute them first, or "
                "export it with its front end."
            )
        return WaveformInput(spec, axis, len(recording.samples) if others else 1)

    @property
    def fixed_frames(self) -> int | None:
        """The frames of each call, unless any number will do."""
        size = self.spec.shape[self.axis] if self.spec.shape else None
        return size if isinstance(size, int) else None

    def signals(self, recording: Recording) -> Iterator[Array]:
        """The recording in the input's layout: once for each channel, if it takes only one."""
        shape = [size if isinstance(size, int) else 1 for size in self.spec.shape or (1, 1)]
        del shape[self.axis]
        for first in range(0, len(recording.samples), self.channels):
            samples = recording.samples[first : first + self.channels]
            if self.spec.dtype == "int16":
                samples = np.clip(np.round(samples * 32768), -32768, 32767).astype(np.int16)
            yield np.moveaxis(samples.reshape(*shape, -1), -1, self.axis)

    def padded(self, signal: Array, multiple: int) -> Array:
        """With zeros at its end, up to a multiple of frames."""
        pads = [(0, 0)] * signal.ndim
        pads[self.axis] = (0, -signal.shape[self.axis] % multiple)
        return np.pad(signal, pads)

    def cut(self, signal: Array, frames: int) -> list[Array]:
        """In calls of this many frames, of which the last may be shorter."""
        return np.split(signal, range(frames, signal.shape[self.axis], frames), self.axis)


def _size_or_huge(size: int | str | None) -> float:
    return size if isinstance(size, int) else np.inf


def _soundfile(path: PathLike) -> ModuleType:
    try:
        import soundfile
    except (ImportError, OSError):
        raise Error(f"{path}: audio files need soundfile: pip install 'gate8[audio]'") from None
    module: ModuleType = soundfile
    return module
