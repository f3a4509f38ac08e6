"""`gate8 run` on audio files: streams a recording through a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from gate8.calibration.audio import Recording, WaveformInput, stated_rate
from gate8.cli.data_files import split_name
from gate8.errors import Error
from gate8.graph import Array
from gate8.graph.streaming import Timing
from gate8.model import Model, Stream
from gate8.signature import Signature

_BLOCK_FRAMES = 16384  # in each call of a stream that takes any number
_LEAST_RATE, _MOST_CHANNELS = 1000, 8  # of an output that is a waveform


@dataclass(frozen=True)
class Played:
    """One output for a whole signal."""

    array: Array
    axis: int  # of time; or of the calls, if the model does not say which is time
    speed: Fraction  # its frames for each frame of input


class Player:
    """A model and its recordings, one for each input."""

    def __init__(self, model: Model, words: Sequence[str]) -> None:
        self._model, self._timing = model, Timing.of(model.engine)
        named = [split_name(word) for word in words]
        paths = Signature(model.engine).bind(
            [path for name, path in named if not name], {name: path for name, path in named if name}
        )
        rate = stated_rate(model.metadata)
        self._recordings = [Recording.read(str(path), rate) for path in paths]
        first = self._recordings[0]
        for other in self._recordings:
            if (other.rate, other.samples.shape) != (first.rate, first.samples.shape):
                raise Error(f"{first.label} and {other.label} differ in rate, length or channels")
        each = zip(model.inputs, self._timing.inputs, self._recordings, strict=True)
        self._inputs = [WaveformInput.of(*one) for one in each]

    def arrays(self) -> dict[str, Array]:
        """The outputs by name. Channels that went through the model apart are stacked in front."""
        played = self._play_channels()
        stacked = {name: np.stack([one[name].array for one in played]) for name in played[0]}
        return {name: array if played[1:] else array[0] for name, array in stacked.items()}

    def recording(self) -> Recording:
        """The first output that is a waveform."""
        played = self._play_channels()
        source = self._recordings[0]
        for name, first in played[0].items():
            parts = [np.moveaxis(one[name].array, first.axis, -1) for one in played]
            samples = np.concatenate([part.reshape(-1, part.shape[-1]) for part in parts])
            rate = source.rate * first.speed
            if rate >= _LEAST_RATE and len(samples) <= _MOST_CHANNELS * len(played):
                return Recording(name, samples, round(rate))
        raise Error("no output of the model is a waveform. Pass a folder or an .npz file to -o.")

    def _play_channels(self) -> list[dict[str, Played]]:
        """The outputs by name: once for each channel, if the model takes only one."""
        signals = map(WaveformInput.signals, self._inputs, self._recordings)
        return [self._play(together) for together in zip(*signals, strict=True)]

    def _play(self, signals: Sequence[Array]) -> dict[str, Played]:
        model, timing, leader = self._model, self._timing, self._inputs[0]
        length = signals[0].shape[leader.axis]
        block = _BLOCK_FRAMES if any(timing.inputs) else length
        frames = leader.fixed_frames or -(-block // timing.chunk) * timing.chunk
        pieces = []
        for place, signal in zip(self._inputs, signals, strict=True):
            whole = place.padded(signal, leader.fixed_frames or timing.chunk)
            pieces.append(place.cut(signal if timing.takes_any_length else whole, frames))
        *calls, last = zip(*pieces, strict=True)
        stream = Stream(model)
        results = [_as_tuple(stream(*call)) for call in calls] + [_as_tuple(stream.flush(*last))]
        played = {}
        for index, (spec, time) in enumerate(zip(model.outputs, timing.outputs, strict=True)):
            parts = [result[index] for result in results]
            if time:
                joined = np.concatenate(parts, time.axis)
                kept = np.delete(joined, np.s_[: time.delay], time.axis)
                one = Played(kept, time.axis, Fraction(time.rate, timing.chunk))
            elif any(timing.inputs):  # it has no time axis, so its last value is the clip's
                one = Played(parts[-1][None], 0, Fraction(1, length))
            else:
                one = _joined_by_size(parts, frames)
            played[spec.name] = one if timing.takes_any_length else _trimmed(one, length)
        return played


def _as_tuple(result: Array | tuple[Array, ...]) -> tuple[Array, ...]:
    return result if isinstance(result, tuple) else (result,)


def _joined_by_size(parts: Sequence[Array], frames: int) -> Played:
    """For a model that does not know its time axis: that is the one as long as the input's."""
    axes = [axis for axis, size in enumerate(parts[0].shape) if size == frames]
    if axes:
        return Played(np.concatenate(parts, axes[-1]), axes[-1], Fraction(1))
    return Played(np.stack(parts), 0, Fraction(1, frames))


def _trimmed(played: Played, length: int) -> Played:
    """Without the frames that only the padding of the last call has made."""
    kept = np.delete(played.array, np.s_[-(-length * played.speed // 1) :], played.axis)
    return Played(kept, played.axis, played.speed)
