"""Data that is kept in files: which arrays are one call's arguments, and how they are cut up."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.npyio import NpzFile

from gate8 import array_files
from gate8.array_files import PYTORCH_SUFFIXES, read_arrays, unpack_archive
from gate8.calibration import audio
from gate8.calibration.parameters import Parameters, quoted
from gate8.containers import arrays_in, map_arrays
from gate8.errors import Error
from gate8.files import as_path
from gate8.graph import Array

SUFFIXES = (*array_files.SUFFIXES, *audio.SUFFIXES)

Warn: TypeAlias = Callable[[str], None]
# Cuts stored arguments into the inputs of one or more calls.
Layout: TypeAlias = Callable[[Any], Iterator[object]]


def whole(arguments: object) -> Iterator[object]:
    """They are one call."""
    yield arguments


def by_rows(arguments: object) -> Iterator[object]:
    """The first axis counts calls. A bare number goes to every call."""

    def row(index: int) -> object:
        return map_arrays(arguments, lambda x: x[index, ...] if x.ndim else x)

    yield from map(row, range(count_calls(arguments)))


def with_batch_axis(arguments: object) -> Iterator[object]:
    """They are one call, stored without its batch axis."""
    yield map_arrays(arguments, lambda x: x[None] if x.ndim else x)


def by_rows_with_batch_axis(arguments: object) -> Iterator[object]:
    """The first axis counts calls that are stored without their batch axis."""
    for row in by_rows(arguments):
        yield from with_batch_axis(row)


def count_calls(arguments: object) -> int:
    """The size of the first axis, which all the arrays must share."""
    counts = [len(array) for array in arrays_in(arguments) if array.ndim]
    if len(set(counts)) > 1:
        raise Error(f"the first axis counts calls, so it must agree, but it is {quoted(counts)}")
    return max(counts, default=0)


_CLIP_LAYOUTS = (whole, by_rows, with_batch_axis, by_rows_with_batch_axis)
_ARCHIVE_LAYOUTS = (by_rows, whole, by_rows_with_batch_axis, with_batch_axis)


def _each_channel(shape: tuple[int, ...]) -> Layout:
    return lambda samples: ((channel.reshape(shape),) for channel in samples)


# A module does not say how it takes samples, which are [channels, frames] here.
_WAVEFORM_LAYOUTS: Sequence[Layout] = (
    *map(_each_channel, [(1, -1), (1, 1, -1), (1, -1, 1), (-1,)]),
    lambda samples: whole((samples[None],)),
)


@dataclass(frozen=True)
class Entry:
    """Arguments from a file. They have the first of the `layouts` that the model takes."""

    label: str
    arguments: object
    layouts: Sequence[Layout] = _CLIP_LAYOUTS
    may_be_labels: bool = False  # so it is no error if the model takes none


def read_entries(
    source: str | os.PathLike[str] | NpzFile, noun: str, parameters: Parameters, warn: Warn
) -> Iterator[Entry]:
    """Those of a file, an open archive or a folder, with one file in memory at a time."""
    if isinstance(source, NpzFile):
        label = f"the {noun} archive"
        yield from _entries(unpack_archive(source, label), label, parameters, warn, stacked=True)
        return
    path = as_path(source)
    for file in _files_in(path, warn) if path.is_dir() else [path]:
        if audio.is_audio(file):
            yield from _audio_entries(
                audio.Recording.read(file, parameters.sample_rate), parameters
            )
            continue
        contents = read_arrays(file)
        stacked = file is path and file.suffix.lower() not in PYTORCH_SUFFIXES
        yield from _entries(contents, str(file), parameters, warn, stacked=stacked)


def _audio_entries(recording: audio.Recording, parameters: Parameters) -> Iterator[Entry]:
    """Each channel is a clip, unless the model takes them all at once."""
    signature = parameters.signature
    if parameters.required > 1:
        raise Error(
            f"{recording.label} is one recording, but the model takes {quoted(parameters.names)}. "
            "Read the audio yourself, and pass tuples of arrays."
        )
    if signature is None:
        yield Entry(recording.label, recording.samples, _WAVEFORM_LAYOUTS)
        return
    place = audio.WaveformInput.of(signature.inputs[0], signature.timing.inputs[0], recording)
    for signal in place.signals(recording):
        padded = place.padded(signal, place.fixed_frames or signature.timing.chunk)
        calls = place.cut(padded, place.fixed_frames or padded.shape[place.axis])
        yield Entry(recording.label, (np.stack(calls),), (by_rows,))


def _files_in(folder: Path, warn: Warn) -> list[Path]:
    """At any depth, with clip_2 before clip_10. Hidden files and folders do not count."""

    def refuse(cause: OSError) -> None:
        raise Error(f"{cause.filename} cannot be read: {cause.strerror}")

    def order(path: Path) -> list[str | int]:
        parts = re.split("([0-9]+)", path.as_posix())
        return [int(part) if at % 2 else part for at, part in enumerate(parts)]

    found: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        links = [name for name in folders if Path(parent, name).is_symlink()]
        found += [Path(parent, name) for name in (*names, *links) if not name.startswith(".")]
    found.sort(key=order)
    files = [path for path in found if path.suffix.lower() in SUFFIXES]
    others = quoted(
        str(path.relative_to(folder)) for path in found if path.suffix.lower() not in SUFFIXES
    )
    if not files:
        raise Error(
            f"{folder} holds no .npy, .npz, .pt or audio file{others and ', only '}{others}"
        )
    if others:
        warn(f"{folder}: left out {others}. Only .npy, .npz, .pt and audio files are read.")
    return files


def _entries(
    contents: object, label: str, parameters: Parameters, warn: Warn, *, stacked: bool
) -> Iterator[Entry]:
    """`stacked` says that arrays by name are likely to hold many calls."""
    if isinstance(contents, np.ndarray):
        yield Entry(label, (contents,))
        return
    if isinstance(contents, list | tuple):
        if not all(isinstance(item, np.ndarray) for item in contents):
            yield from (Entry(f"{label}[{at}]", item) for at, item in enumerate(contents))
            return
        is_list = isinstance(contents, list)
        contents = {f"arr_{at}": array for at, array in enumerate(contents)}
        if is_list and parameters.required <= 1:  # as in Python, where a list holds calls
            yield from _clips(contents, label)
            return
    if not isinstance(contents, Mapping):
        raise Error(f"{label} holds {type(contents).__name__}, not the model's inputs")
    if _are_clips(contents, parameters):
        if 1 < len(contents) <= len(parameters.ordered):
            warn(
                f"{label}: each of {quoted(contents)} is taken as a clip of its own. If they are "
                f"the arguments of one call, name them {quoted(parameters.names)}."
            )
        yield from _clips(contents, label)
        return
    if stacked:
        try:
            count_calls(contents)
        except Error as cause:
            raise Error(f"{label}: {cause}") from None
    arguments = bind_arrays(contents, label, parameters, warn)
    yield Entry(label, arguments, _ARCHIVE_LAYOUTS if stacked else _CLIP_LAYOUTS)


def _are_clips(arrays: Mapping[Any, object], parameters: Parameters) -> bool:
    """Several arrays of one kind, whose names mean nothing to a model that needs just one."""
    if len(arrays) < 2 or parameters.required > 1 or _by_name(arrays, parameters):
        return False
    clips = [array for array in arrays.values() if isinstance(array, np.ndarray)]
    if len(clips) < len(arrays) or len({(x.ndim, x.dtype.kind) for x in clips}) > 1:
        return False
    varying = sum(len(set(sizes)) > 1 for sizes in zip(*(x.shape for x in clips), strict=True))
    return varying <= 1 or len(clips) > len(parameters.ordered)


def _clips(arrays: Mapping[str, Array], label: str) -> Iterable[Entry]:
    is_pair = len(arrays) == 2 and len({array.shape[:1] for array in arrays.values()}) == 1
    return (
        Entry(f"{label}: {name}", (array,), may_be_labels=is_pair and at == 1)
        for at, (name, array) in enumerate(arrays.items())
    )


def _by_name(arrays: Mapping[Any, object], parameters: Parameters) -> dict[Any, str]:
    """The parameter that each key names. Case counts only where it tells two apart."""
    exact = {key: key for key in arrays if key in parameters.names}
    free = {name.casefold(): name for name in parameters.names if name not in exact}
    others = (key for key in arrays if key not in exact)
    return exact | {k: free.pop(str(k).casefold()) for k in others if str(k).casefold() in free}


def bind_arrays(
    arrays: Mapping[Any, object], label: str, parameters: Parameters, warn: Warn
) -> dict[str, object] | tuple[object, ...]:
    """One call's arguments: by name if any array has a parameter's name, and else in order."""
    names = _by_name(arrays, parameters)
    is_numbered = list(arrays) == [f"arr_{at}" for at in range(len(arrays))]
    if parameters.any_name and not is_numbered and (names or not parameters.ordered):
        return {names.get(key, key): value for key, value in arrays.items()}
    taken = list(names)
    if not names:
        most = len(parameters.ordered) if is_numbered else max(parameters.required, 1)
        taken = list(arrays) if parameters.any_count else list(arrays)[:most]
        if len(taken) > 1 and not is_numbered:
            warn(
                f"{label}: {quoted(taken)} are no names of the model's inputs, so they go in order "
                f"to {quoted(parameters.ordered[: len(taken)])}. Name them so."
            )
    if left := [key for key in arrays if key not in taken]:
        warn(f"{label}: left out {quoted(left)}. The model takes {quoted(parameters.names)}.")
    if names:
        return {name: arrays[key] for key, name in names.items()}
    return tuple(arrays[key] for key in taken)
