"""Reads arrays from .npy, .npz and .pt files. No code in a file is ever run."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from gate8.containers import map_arrays
from gate8.errors import Error

PYTORCH_SUFFIXES = (".pt", ".pth")
SUFFIXES = (".npy", ".npz", *PYTORCH_SUFFIXES)


def read_arrays(path: str | os.PathLike[str]) -> object:
    """An array, a dict of them by name, or from a .pt file any nest of NumPy arrays."""
    label = os.fsdecode(path)
    is_pytorch = Path(label).suffix.lower() in PYTORCH_SUFFIXES
    try:
        with open(label, "rb") as file:
            return _read_pytorch(file, label) if is_pytorch else _read_numpy(file, label)
    except OSError as cause:
        raise Error(f"{label} cannot be read: {cause.strerror or cause}") from None


def unpack_archive(archive: NpzFile, label: str) -> dict[str, NDArray[Any]]:
    """The arrays of an open .npz file."""
    arrays = {}
    for name in archive.files:
        try:
            arrays[name] = archive[name]
        except Exception as cause:  # zipfile, zlib and NumPy each raise their own
            raise Error(f"{label}: its array {name!r} {_numpy_fault(cause)}") from None
        if not isinstance(arrays[name], np.ndarray):
            raise Error(
                f"{label} is a zip archive that holds {name!r}, which is no array. Unpack it, or "
                "if torch.save wrote it, give it the extension .pt."
            )
    return arrays


def _read_numpy(file: Any, label: str) -> object:
    start = file.read(len(np.lib.format.MAGIC_PREFIX))
    if not start.startswith((np.lib.format.MAGIC_PREFIX, b"PK")):
        raise Error(
            f"{label} is {'not a .npy, .npz or .pt file' if start else 'empty'}. Load the data "
            "yourself, and write the model's inputs with numpy.save."
        )
    file.seek(0)
    try:
        contents = np.load(file)
    except Exception as cause:
        raise Error(f"{label} {_numpy_fault(cause)}") from None
    return unpack_archive(contents, label) if isinstance(contents, NpzFile) else contents


def _numpy_fault(cause: Exception) -> str:
    if "allow_pickle" in str(cause):
        return (
            "holds Python objects. Write clips of different lengths as numpy.savez(path, *clips)."
        )
    return f"is damaged or cut short ({_first_line(cause)}). Write or copy it again."


def _read_pytorch(file: Any, label: str) -> object:
    try:
        import torch
    except ImportError:
        raise Error(f"{label} needs PyTorch to be read: pip install torch") from None
    try:
        contents = torch.load(file, map_location="cpu", weights_only=True)
        return map_arrays(contents, _as_numpy)
    except Exception:  # its messages are paragraphs, and advise to unpickle anything
        raise Error(
            f"{label} is damaged, or holds more than dense tensors in lists and dicts. "
            "Write the model's inputs with torch.save(list_of_tensors, path)."
        ) from None


def _as_numpy(tensor: Any) -> object:
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)


def _first_line(cause: Exception) -> str:
    return str(cause).partition("\n")[0] or type(cause).__name__
