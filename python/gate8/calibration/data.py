"""Every form of calibration data, and running a model over it."""

import inspect
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, Protocol, TypeAlias, cast

import numpy as np
from numpy.lib.npyio import NpzFile

from gate8.calibration.front_end import FrontEnd
from gate8.containers import arrays_in, copy_arrays, is_array, is_module, is_packed
from gate8.display.progress import Progress
from gate8.errors import Error, NotFiniteError
from gate8.graph import Array

# Inputs, one input, the path of an .npz file, or a function that drives the model that it is given.
Data: TypeAlias = "Iterable[object] | _Indexable | os.PathLike[str] | Callable[[Any], object]"

_KEPT_BYTES = 64 << 20  # of a one-shot iterator, for passes after the first
_KEPT_INPUTS = 100_000


class _Indexable(Protocol):
    """A map-style data set."""

    def __getitem__(self, index: int, /) -> object: ...


class DataSet:
    """Calibration data, or the data of a comparison. `noun` names it in messages.

    With `repeat`, the start of a one-shot iterator is kept for later passes.
    """

    def __init__(self, data: Data, noun: str = "calibration", *, repeat: bool = False) -> None:
        self.noun = noun
        self.function: Callable[[Any], object] | None = None
        self._source: Iterable[Any] = ()
        self._keeps = False
        if isinstance(data, str | os.PathLike | NpzFile):
            self._source = _read_archive(data, noun)
        elif _is_one_argument(data) or isinstance(data, Mapping):
            self._source = [data]
        elif is_module(data) or not (callable(data) or _is_iterable(data)):
            raise Error(
                f"{noun} must be an iterable of inputs, one input, an .npz file or a function "
                f"that drives the model, not an object of type {type(data).__name__}"
            )
        elif _is_iterable(data):
            self._source = cast(Iterable[object], data)
            self._keeps = repeat and isinstance(data, Iterator)
        else:
            self.function = _checked_function(cast(Callable[..., object], data), noun)

    def drive(self, front_end: FrontEnd) -> None:
        """Run a model over all the data, as it is, carrying its state on."""
        with front_end.call() as call:
            self._drive(front_end.model, call)

    def _drive(self, model: object, call: Callable[[object], object]) -> None:
        title = "Calibrating" if self.noun == "calibration" else "Running"
        with Progress(title, _length(self._source) if self.function is None else None) as progress:
            if self.function is not None:
                self.function(model)
                return
            empty = True
            for index, item in enumerate(self._items()):
                empty = empty and _is_empty(item)
                self._call(call, item, f"{self.noun} input {index}")
                progress.advance()
        if empty:
            raise Error(
                f"the {self.noun} is empty. Pass at least one input; "
                "a generator that has been used once yields nothing more."
            )

    @staticmethod
    def _call(call: Callable[[Any], object], item: Any, label: str) -> None:
        try:
            call(item)
        except NotFiniteError as cause:
            raise NotFiniteError(cause.layer, label) from None
        except Error as cause:
            raise Error(f"{cause} (at {label})") from cause
        except (TypeError, ValueError, RuntimeError, IndexError, AttributeError) as cause:
            raise Error(
                f"the model cannot take {label}: {type(cause).__name__}: {cause}. Each input must "
                "be what the model is called with: one tensor, a tuple of arguments or a dict."
            ) from cause

    def _items(self) -> Iterator[Any]:
        if not self._keeps:
            yield from self._source
            return
        source, kept, room = self._source, list[Any](), _KEPT_BYTES
        self._source, self._keeps = kept, False
        for item in source:
            if room > 0 and len(kept) < _KEPT_INPUTS:
                kept.append(copy_arrays(item))  # a generator may reuse its buffer
                room -= sum(leaf.nbytes for leaf in arrays_in(item))
            yield item


def _is_one_argument(value: Any) -> bool:
    return is_array(value) or is_packed(value)


def _is_iterable(value: Any) -> bool:
    return isinstance(value, Iterable) or hasattr(value, "__getitem__")


def _is_empty(item: Any) -> bool:
    shapes = [array.shape for array in arrays_in(item)]
    return bool(shapes) and all(0 in shape for shape in shapes)


def _checked_function(function: Callable[..., object], noun: str) -> Callable[..., object]:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise Error(
            f"a {noun} function must take one argument, the model. If this one yields or returns "
            "the inputs, call it and pass its result."
        ) from None
    except ValueError:  # it has no signature to check
        pass
    return function


def _length(source: Iterable[Any]) -> int | None:
    try:
        return len(source) if isinstance(source, Sized) else None
    except TypeError:  # a DataLoader over an IterableDataset
        return None


class UnnamedArrays(dict[str, Any]):
    """One call from an .npz file, whose arrays count in order if their names mean nothing."""


class Calls:
    """Arrays whose first axis counts calls. A bare number goes to every call."""

    def __init__(self, arrays: Mapping[str, Array], label: str) -> None:
        counts = {name: len(array) for name, array in arrays.items() if array.ndim}
        if len(set(counts.values())) > 1:
            raise Error(f"{label}: the first axis counts calls, so it must agree, but is {counts}")
        self._arrays, self._count = arrays, max(counts.values(), default=0)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[dict[str, Array]]:
        for index in range(self._count):
            yield UnnamedArrays(
                (name, array[index, ...] if array.ndim else array)
                for name, array in self._arrays.items()
            )


def _read_archive(source: Any, noun: str) -> Calls:
    """`source` is the path of an .npz file, or an open one, which stays open."""
    label = f"the {noun} archive" if isinstance(source, NpzFile) else os.fspath(source)
    try:
        archive = source if isinstance(source, NpzFile) else np.load(source)
        if not isinstance(archive, NpzFile):
            raise ValueError("it holds one bare array")
        arrays = dict(archive)
        if archive is not source:
            archive.close()
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as cause:
        raise Error(
            f"{label} cannot be read as an .npz file ({cause}). Write one with "
            "numpy.savez(path, name=array), an array for each input."
        ) from cause
    return Calls(arrays, label)


def select_arguments(item: Any, names: Sequence[str], most: int | None, any_name: bool) -> Any:
    """A tuple or a dict of the arguments that the model takes; labels and the like are dropped."""
    if isinstance(item, Mapping):
        known = {name: value for name, value in item.items() if any_name or name in names}
        if known:
            return known
        if not isinstance(item, UnnamedArrays):
            return (item,)  # the model takes the dict itself
        return tuple(item.values())[:most]
    if isinstance(item, tuple | list) and not _is_one_argument(item):
        return tuple(item)[:most]
    return (item,)
