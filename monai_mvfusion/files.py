"""Files that appear whole or not at all, and folders that have one writer."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from monai_mvfusion.errors import InputError

StrPath = str | os.PathLike[str]


@contextmanager
def atomic_path(target: StrPath, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which becomes `target` if the block ends without an error.

    `durable=False` skips the flush to disk, for files that are checked when read and can be made again.
    """
    target = Path(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".partial-{secrets.token_hex(6)}{target.suffix}")
    try:
        yield scratch
        if durable:
            with scratch.open("rb+") as stream:
                os.fsync(stream.fileno())
        scratch.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(scratch)):
            raise OSError(error.errno, error.strerror, str(target)) from error
        raise
    finally:
        scratch.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Delete what a killed process left. Only for the holder of the folder's lock."""
    for scratch in folder.glob(".partial-*"):
        scratch.unlink()


def write_bytes(target: StrPath, content: bytes | memoryview) -> None:
    with atomic_path(target) as scratch:
        scratch.write_bytes(content)


def write_text(target: StrPath, text: str) -> None:
    write_bytes(target, text.encode())


def write_json(target: StrPath, data: Any) -> None:
    write_text(target, json.dumps(data, indent=1, allow_nan=False) + "\n")


def read_json(path: StrPath) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Name a new one.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make `folder` and hold it against other writers. The system frees the lock of a killed process."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock", thread_local=False).acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another process is working in {folder}. Wait for it, or stop it.") from None
    with held:
        yield
