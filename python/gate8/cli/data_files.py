"""The .npy and .npz files that the commands take inputs from and write outputs to."""

import io
import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from gate8.array_files import read_arrays
from gate8.calibration.parameters import Parameters
from gate8.calibration.stored import bind_arrays
from gate8.errors import Error, warn
from gate8.graph import Array
from gate8.model import Model
from gate8.signature import Signature

_LONGEST_STEM = 200


def split_name(word: str) -> tuple[str, str]:
    """The name and the path in NAME=FILE. The name is "" if the word is only a path."""
    name, equals, path = word.partition("=")
    return (name, path) if equals and not os.path.exists(word) else ("", word)


def read_inputs(model: Model, words: Sequence[str]) -> dict[str, Array]:
    """The model's inputs by name, from .npy files, NAME=FILE pairs and .npz files."""
    ordered: list[object] = []
    named: dict[str, object] = {}
    signature = Signature(model.engine)
    for name, path in map(split_name, words):
        contents = read_arrays(path)
        found: dict[str, object] = {}
        if isinstance(contents, np.ndarray):
            found = {name: contents} if name else {}
            ordered += [] if name else [contents]
        elif not isinstance(contents, Mapping):
            raise Error(f"{path} must hold one array, or arrays by name")
        elif name:
            raise Error(f"{path} names its own arrays: pass it without {name}=")
        else:
            bound = bind_arrays(contents, path, Parameters.of(model), warn)
            found = bound if isinstance(bound, dict) else {}
            ordered += [] if found else bound
        if twice := sorted(found.keys() & named.keys()):
            raise Error(f"input {twice[0]!r} is given twice")
        named |= found
    values = zip(signature.input_names, signature.bind(ordered, named), strict=True)
    return {name: value for name, value in values if isinstance(value, np.ndarray)}


def output_files(names: Sequence[str], target: Path) -> dict[str, Path]:
    """Where each output goes: all into an .npz file, or each into a .npy file of a folder, under
    the name that gate8-run gives it."""
    files: dict[str, Path] = {}
    for index, name in enumerate(names):
        stem = re.sub(rb"^[.-]|[^\w.-]", b"_", name.encode()[:_LONGEST_STEM]).decode() or "_"
        if any(path.stem.lower() == stem.lower() for path in files.values()):
            stem += f"+{index}"
        files[name] = target if target.suffix.lower() == ".npz" else target / f"{stem}.npy"
    return files


def npy_bytes(array: Array) -> bytes:
    """The contents of a .npy file."""
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def npz_bytes(arrays: Mapping[str, Array]) -> bytes:
    """The contents of an .npz file. `numpy.savez` would trip over an array named "file"."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), npy_bytes(array))
    return buffer.getvalue()
