"""Every form of calibration data, and running a model over it."""

import inspect
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any, Protocol, TypeAlias, cast

from numpy.lib.npyio import NpzFile

from gate8.calibration.front_end import FrontEnd
from gate8.calibration.parameters import Parameters
from gate8.calibration.stored import Entry, read_entries
from gate8.containers import arrays_in, is_array, is_module, is_packed
from gate8.display.progress import Progress
from gate8.errors import Error, NotFiniteError, warn

# Inputs, one input, a file, a folder, or a function that drives the model that it is given.
Data: TypeAlias = "Iterable[object] | _Indexable | os.PathLike[str] | Callable[[Any], object]"

_Call: TypeAlias = Callable[[object], object]


class _Indexable(Protocol):
    """A map-style data set."""

    def __getitem__(self, index: int, /) -> object: ...


class DataSet:
    """Calibration data, or the data of a comparison. `noun` names it in messages."""

    def __init__(self, data: Data, noun: str = "calibration") -> None:
        self.noun = noun
        self.function: Callable[[Any], object] | None = None
        self._source: Iterable[Any] = ()
        self._stored: str | os.PathLike[str] | NpzFile | None = None
        self._warned: set[str] = set()
        if isinstance(data, str | os.PathLike | NpzFile):
            self._stored = data
        elif _is_one_argument(data) or isinstance(data, Mapping):
            self._source = [data]
        elif is_module(data) or not (callable(data) or _is_iterable(data)):
            raise Error(
                f"{noun} must be an iterable of inputs, one input, a path or a function "
                f"that drives the model, not an object of type {type(data).__name__}"
            )
        elif _is_iterable(data):
            self._source = cast(Iterable[object], data)
        else:
            self.function = _checked_function(cast(Callable[..., object], data), noun)

    def drive(self, front_end: FrontEnd) -> None:
        """Run a model over all the data, as it is, carrying its state on."""
        title = "Calibrating" if self.noun == "calibration" else "Running"
        is_counted = self.function is None and self._stored is None
        progress = Progress(title, _length(self._source) if is_counted else None)
        with front_end.call() as call, progress:
            if self.function is not None:
                self.function(front_end.model)
                return
            empty = True
            for item in self._run_each(call, front_end.parameters()):
                empty = empty and _is_empty(item)
                progress.advance()
        if empty:
            raise Error(
                f"the {self.noun} is empty. Pass at least one input; "
                "a generator that has been used once yields nothing more."
            )

    def _run_each(self, call: _Call, parameters: Parameters) -> Iterator[object]:
        """Yields each input once the model has run on it."""
        if self._stored is not None:
            for entry in read_entries(self._stored, self.noun, parameters, self._warn):
                self._check(entry.arguments, parameters)
                yield from self._run_entry(call, entry)
            return
        for index, item in enumerate(self._source):
            self._check(item, parameters)
            self._call(call, item, f"{self.noun} input {index}")
            yield item

    def _run_entry(self, call: _Call, entry: Entry) -> Iterator[object]:
        """Runs it in the first of its layouts whose first call the model takes."""
        refusals: list[Error] = []
        for layout in entry.layouts:
            items = layout(entry.arguments)
            try:
                first = list(itertools.islice(items, 1))
                if refusals and not first:
                    continue
                for item in first:
                    self._call(call, item, f"{self.noun} input 0 of {entry.label}")
            except NotFiniteError:
                raise
            except Error as refusal:
                refusals.append(refusal)
                continue
            yield from first
            for index, item in enumerate(items, start=1):
                self._call(call, item, f"{self.noun} input {index} of {entry.label}")
                yield item
            return
        if not entry.may_be_labels:
            raise refusals[0]
        self._warn(f"{entry.label} is left out as labels, since the model cannot take it")

    def _check(self, item: object, parameters: Parameters) -> None:
        if doubt := parameters.doubt(item):
            self._warn(f"in an input of the {self.noun}, {doubt}")

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)

    @staticmethod
    def _call(call: _Call, item: Any, label: str) -> None:
        try:
            call(item)
        except NotFiniteError as cause:
            raise NotFiniteError(cause.layer, label) from None
        except Error as cause:
            raise Error(f"{cause} (at {label})") from cause
        except (
            TypeError,
            ValueError,
            RuntimeError,
            IndexError,
            AttributeError,
            AssertionError,
        ) as cause:
            raise Error(
                f"the model cannot take {label}: {type(cause).__name__}: {cause}. Each input must "
                "be what the model is called with: one tensor, a tuple of arguments or a dict."
            ) from cause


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
