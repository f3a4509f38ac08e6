"""Writes files so that a failure leaves what was there before, and no half-written file."""

import os
import secrets
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from gate8.errors import Error

PathLike: TypeAlias = str | os.PathLike[str]


def as_path(path: object) -> Path:
    """`path` as a Path, or an error that says what was passed in its place."""
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected a path, not {type(path).__name__}")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise Error(f"{text!r} is not a path")
    return Path(text)


def write_file(path: PathLike, content: bytes | str) -> None:
    """Create or replace a file in one step. Text is written as UTF-8. Its folder must exist."""
    _write_together({as_path(path): content})


def write_folder(folder: PathLike, contents: Mapping[str, bytes | str]) -> None:
    """Write files by name into a folder, made if need be. None is replaced until all are ready."""
    root = as_path(folder)
    for name in contents:
        if Path(name).name != name:
            raise Error(f"{root}: {name!r} is not a plain file name")
    try:
        root.mkdir(parents=True, exist_ok=True)
    except OSError as cause:
        raise Error(f"{root}: cannot make this folder: {cause.strerror}") from cause
    _write_together({root / name: content for name, content in contents.items()})


def _write_together(contents: Mapping[Path, bytes | str]) -> None:
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            data = content.encode() if isinstance(content, str) else content
            if path.exists() and not path.is_file():
                path.write_bytes(data)  # a pipe or a device must not be replaced; a folder fails
                continue
            drafts[path] = _target(path).with_name(f".gate8-{secrets.token_hex(8)}.part")
            _write_draft(drafts[path], data)
            if path.exists():
                shutil.copymode(path, drafts[path])
        for path, draft in drafts.items():
            draft.replace(_target(path))
    except FileNotFoundError as cause:
        raise Error(f"{path}: cannot be written: make the folder {path.parent} first") from cause
    except OSError as cause:
        raise Error(f"{path}: cannot be written: {cause.strerror or cause}") from cause
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()


def _target(path: Path) -> Path:
    """A symbolic link stays one: what it points to is replaced."""
    return Path(os.path.realpath(path))


def _write_draft(draft: Path, data: bytes) -> None:
    with draft.open("xb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
