"""Change several files of a folder in one step.

The new files are first written whole in a draft folder, so a full disk stops the work before anything has changed.
Then the renames are written down, and made. If the process is killed among them, the next one to come finishes them.
"""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from monai_mvfusion.errors import InputError
from monai_mvfusion.files import PRIVATE_FILE, WORK_FOLDER, make_folder, read_json, write_json
from monai_mvfusion.validation import Part, checked

_PLAN, _BIN = f"{WORK_FOLDER}/swap.json", f"{WORK_FOLDER}/replaced"


class _Plan(Part):
    """From where to where each file goes, relative to the folder."""

    leaving: dict[str, str]
    arriving: dict[str, str]


def files_in(folder: Path) -> list[str]:
    """The names of its files at any depth, apart from our own records."""
    names = (file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())
    return sorted(name for name in names if not name.startswith(f"{WORK_FOLDER}/"))


@contextmanager
def draft_folder(folder: Path, name: str, *, resumable: bool = False) -> Iterator[Path]:
    """An empty, hidden folder inside `folder`. A `resumable` one keeps its files when the work is interrupted."""
    finish_swap(folder)
    draft = folder / WORK_FOLDER / name
    if not resumable:
        shutil.rmtree(draft, ignore_errors=True)
    make_folder(draft)
    try:
        yield draft
    finally:
        if not (folder / _PLAN).exists() and not (resumable and files_in(draft)):
            shutil.rmtree(draft, ignore_errors=True)


def swap(
    folder: Path, draft: Path, *, arriving: Sequence[str], leaving: Sequence[str] = (), keep_in: str | None = None
) -> None:
    """Move the `leaving` files out of `folder`, then the `arriving` ones in from `draft`, each in the order given.

    Args:
        keep_in: a new subfolder for the files that leave. Without it they are deleted.
    """
    source = draft.relative_to(folder).as_posix()
    plan = _Plan(
        leaving={name: f"{keep_in or _BIN}/{name}" for name in leaving if (folder / name).exists()},
        arriving={f"{source}/{name}": name for name in arriving},
    )
    with _turn(folder):
        shutil.rmtree(folder / _BIN, ignore_errors=True)
        for parent in {(folder / name).parent for name in (*plan.leaving.values(), *arriving)}:
            make_folder(parent)
        try:
            write_json(folder / _PLAN, plan.model_dump())
            _carry_out(folder, plan)
        finally:  # Ctrl-C waits for the last rename
            if (folder / _PLAN).exists():
                _carry_out(folder, plan)


def finish_swap(folder: Path) -> None:
    """Finish what a killed process began. Call this before reading a folder that `swap` writes to."""
    if not (folder / _PLAN).exists():
        return
    with _turn(folder):
        if (folder / _PLAN).exists():
            plan = checked(_Plan, read_json(folder / _PLAN), where=f"{folder / _PLAN}: ")
            _require_inside(folder, plan.leaving | plan.arriving)
            _carry_out(folder, plan)


def _turn(folder: Path) -> FileLock:
    return FileLock(folder / WORK_FOLDER / "swap.lock", mode=PRIVATE_FILE)


def _require_inside(folder: Path, moves: Mapping[str, str]) -> None:
    """The folder may have come from someone else."""
    for name in (*moves, *moves.values()):
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{folder / _PLAN} names a file outside its folder: {name!r}.")


def _carry_out(folder: Path, plan: _Plan) -> None:
    """Safe to repeat from any point."""
    for name, place in plan.leaving.items():
        if (folder / name).exists() and not (folder / place).exists():
            shutil.move(folder / name, folder / place)
    for place, name in plan.arriving.items():
        if (folder / place).exists():
            shutil.move(folder / place, folder / name)
    (folder / _PLAN).unlink()
    shutil.rmtree(folder / _BIN, ignore_errors=True)
