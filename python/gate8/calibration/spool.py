"""A list that takes bounded memory."""

import os
import pickle
import tempfile
import weakref
from array import array
from collections.abc import Iterator
from typing import IO, Generic, TypeVar

from gate8.errors import Error

_SPOOL_BYTES = 64 << 20
_BYTES_PER_ITEM = 1024  # of Python's own

Item = TypeVar("Item")


class Spool(Generic[Item]):
    """A list whose end overflows into a temporary file."""

    def __init__(self, room: int | None = None) -> None:
        """`room` is the bytes that stay in memory."""
        self._held: list[Item] = []
        self._room = _SPOOL_BYTES if room is None else room
        self._file: IO[bytes] | None = None
        self._places = array("q")  # of the items in the file

    def append(self, item: Item, size: int) -> None:
        self._room -= size + _BYTES_PER_ITEM
        if self._room > 0:
            self._held.append(item)
            return
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            place = self._file.seek(0, os.SEEK_END)
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
        except (OSError, pickle.PicklingError, TypeError, AttributeError) as cause:
            raise Error(
                f"the data does not fit in a temporary file ({cause}). Pass less."
            ) from cause
        self._places.append(place)

    def __len__(self) -> int:
        return len(self._held) + len(self._places)

    def __getitem__(self, index: int) -> Item:
        if index < len(self._held):
            return self._held[index]
        assert self._file is not None
        self._file.seek(self._places[index - len(self._held)])
        item: Item = pickle.load(self._file)
        return item

    def __iter__(self) -> Iterator[Item]:
        return (self[index] for index in range(len(self)))
