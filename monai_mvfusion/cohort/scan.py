"""Walk a folder and read every header."""

import os
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from joblib import Parallel, delayed

from monai_mvfusion.errors import ImageError, InputError
from monai_mvfusion.imaging import Header, read_header
from monai_mvfusion.imaging.header import Drawback
from monai_mvfusion.parallel import usable_cores
from monai_mvfusion.progress import progress_bar

Skipped = dict[Path, str]
"""Files that are left out, each with its reason."""

# Parsing holds the GIL, so it takes processes, and starting them costs about as much as this many headers.
_FILES_WORTH_PROCESSES = 4000
_FILES_PER_TASK = 250
_COPY_MARKS = frozenset([Drawback.CAPTURE, Drawback.LOSSY, Drawback.SECONDARY])


def list_files(folder: Path) -> tuple[list[Path], Skipped]:
    """The regular files under `folder`, in a fixed order. Links are followed, and each folder is read once."""
    if not folder.is_dir():
        cause = "is a file; give the folder that holds the images" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {cause}.")
    files: list[Path] = []
    skipped: Skipped = {}
    visited: set[str] = set()
    waiting = deque([folder])
    while waiting:
        current = waiting.popleft()
        real = os.path.realpath(current)
        if real in visited:
            skipped[current] = "a link to a folder that is already read"
            continue
        visited.add(real)
        try:
            entries = sorted(os.scandir(current), key=lambda entry: entry.name)
        except OSError as error:
            skipped[current] = f"cannot be read: {error.strerror}"
            continue
        for entry in entries:
            path = current / entry.name
            try:
                if entry.name.startswith((".", "~$")) or entry.name == "__MACOSX":
                    skipped[path] = "hidden or system file"
                elif entry.is_file():
                    files.append(path)
                elif not entry.is_dir():
                    skipped[path] = "a broken link, or not a regular file"
                elif not entry.is_symlink():
                    waiting.appendleft(path)
                elif Path(real).is_relative_to(path.resolve()) or folder.resolve().is_relative_to(path.resolve()):
                    skipped[path] = "a link to a folder above it"
                else:
                    waiting.append(path)  # Last, so that files go by their real names.
            except OSError as error:
                skipped[path] = f"cannot be read: {error.strerror}"
    return files, skipped


def read_headers(files: Sequence[Path]) -> tuple[list[Header], Skipped]:
    """The header of each image among `files`, in order, and why each other file has none. Rejection notes apply."""
    tasks = (files[start : start + _FILES_PER_TASK] for start in range(0, len(files), _FILES_PER_TASK))
    workers = min(usable_cores(), 1 + len(files) // _FILES_PER_TASK) if len(files) >= _FILES_WORTH_PROCESSES else 1
    headers: list[Header] = []
    unreadable: Skipped = {}
    with progress_bar("Reading headers", total=len(files), unit="file") as progress:
        for found, failed in Parallel(workers, return_as="generator")(delayed(_read_some)(task) for task in tasks):
            headers += found
            unreadable |= failed
            progress.update(len(found) + len(failed))
    return apply_rejection_notes(headers), unreadable


def apply_rejection_notes(headers: Sequence[Header]) -> list[Header]:
    """Exclude the images that a rejection note among `headers` lists, and the copies made of them in that study."""
    notes = [header.rejection for header in headers if header.rejection]
    reasons = {instance: note.reason for note in notes for instance in note.instances}
    studies = {header.study for header in headers if header.rejection}

    def checked(header: Header) -> Header:
        # An image that was corrected, or moved to the right patient, may name the rejected one as its source too.
        is_copy = header.study in studies and not _COPY_MARKS.isdisjoint(header.drawbacks)
        for instance in (header.instance, *(header.sources if is_copy else ())):
            if instance in reasons:
                return replace(header, excluded=f"withdrawn by a rejection note: {reasons[instance]}")
        return header

    return [checked(header) for header in headers] if notes else list(headers)


def under(root: Path, path: Path) -> str:
    """`path` as a data list holds it. Several times faster than `relative_to`, which shows on large archives."""
    return "/".join(path.parts[len(root.parts) :])


def _read_some(files: Sequence[Path]) -> tuple[list[Header], Skipped]:
    headers, unreadable = [], {}
    for path in files:
        try:
            headers.append(read_header(path))
        except ImageError as error:
            unreadable[path] = error.reason
    return headers, unreadable
