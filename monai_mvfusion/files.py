"""Files that appear whole or not at all, and folders that have one writer.

Most of what we write holds patient data, so a new file or folder is for its owner alone unless `private=False`.
"""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from monai_mvfusion.errors import InputError

StrPath = str | os.PathLike[str]

PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700
WORK_FOLDER = ".mvfusion"  # in a run or an output folder: drafts, and the record of what we wrote


def make_folder(folder: Path, *, private: bool = True) -> None:
    """Make `folder` and its missing parents. One that exists keeps its mode."""
    if not folder.parent.exists():
        make_folder(folder.parent, private=private)
    folder.mkdir(PRIVATE_FOLDER if private else 0o777, exist_ok=True)


def create_file(path: Path, *, private: bool = True) -> Path:
    """Make an empty file and its folders. Whoever opens it for writing keeps its mode."""
    make_folder(path.parent, private=private)
    path.touch(PRIVATE_FILE if private else 0o666)
    return path


@contextmanager
def atomic_path(target: StrPath, *, durable: bool = True, private: bool = True) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which becomes `target` if the block ends without an error.

    `durable=False` skips the flush to disk, for files that are checked when read and can be made again.
    """
    target = Path(target)
    scratch = target.with_name(f".partial-{secrets.token_hex(6)}{target.suffix}")
    try:
        yield create_file(scratch, private=private)
        if durable:
            with scratch.open("rb+") as stream:
                os.fsync(stream.fileno())
        scratch.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(scratch)):
            raise OSError(error.errno, error.strerror, str(target)) from error
        raise
    finally:
        with suppress(FileNotFoundError, NotADirectoryError):
            scratch.unlink()


def remove_partial_files(folder: Path) -> None:
    """Delete what a killed process left. Only for the holder of the folder's lock."""
    for scratch in folder.glob(".partial-*"):
        scratch.unlink()


def write_bytes(target: StrPath, content: bytes | memoryview, *, private: bool = True) -> None:
    with atomic_path(target, private=private) as scratch:
        scratch.write_bytes(content)


def write_text(target: StrPath, text: str, *, private: bool = True) -> None:
    write_bytes(target, text.encode(), private=private)


def write_json(target: StrPath, data: Any, *, private: bool = True) -> None:
    write_text(target, json.dumps(data, indent=1, allow_nan=False) + "\n", private=private)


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
    if folder.exists() and (not folder.is_dir() or any(entry.name != WORK_FOLDER for entry in folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Name a new one.")


@contextmanager
def locked(folder: Path, *, shown_as: Path | None = None) -> Iterator[None]:
    """Make `folder` and hold it against other writers. The system frees the lock of a killed process."""
    make_folder(folder)
    try:
        held = FileLock(folder / ".lock", mode=PRIVATE_FILE, thread_local=False).acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another process is working in {shown_as or folder}. Wait for it, or stop it.") from None
    with held:
        yield
