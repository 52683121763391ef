"""A command's files in its output folder. They appear together or not at all, and replace only what it wrote."""

import logging
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator

from monai_mvfusion.errors import InputError
from monai_mvfusion.files import WORK_FOLDER, StrPath, locked, read_json, sha256, write_json
from monai_mvfusion.runs.folder import PRIVATE_MARK, mark_private
from monai_mvfusion.runs.swap import draft_folder, files_in, finish_swap, swap
from monai_mvfusion.training import distributed
from monai_mvfusion.validation import Part, checked

logger = logging.getLogger(__name__)

_RECORD = f"{WORK_FOLDER}/written.json"

# Releases up to 0.2.0 kept no record. For each command: the file that shows it was here, then its other files.
_UNRECORDED = {
    "crossval": ("fold-1.json", "fold-*.json", "metrics.json", "predictions.csv", "report.html"),
    "evaluate": ("metrics.json", "predictions.csv", "report.html"),
    "predict": ("skipped.csv", "predictions.csv"),
    "ablate": ("ablation.csv", "ablation.md", "ablation.png"),
    "preview": ("preview-0001.png", "preview-[0-9]*.png"),
}
_UNRECORDED_PICTURES = ".pictures"  # their list of a prediction's heatmaps and DICOM results


def _inside(name: str) -> str:
    if Path(name).anchor or ".." in Path(name).parts:
        raise ValueError("it is outside the folder")
    return name


class _Written(Part):
    command: str
    sha256: str | None = None  # unknown for a release that kept no record


class _Record(Part):
    format: Literal[1] = 1
    files: dict[Annotated[str, AfterValidator(_inside)], _Written]


class Outputs:
    """What one command writes.

    Args:
        patterns: the names of its files, or glob patterns. The first is its main file, which appears last. A file that
            is not named here is just as safe, but a clash with a user's file is then found only after the work.

    Example:
        with Outputs("compare", "comparison.csv", "figures/*").writing(out) as draft:
            write_csv(draft / "comparison.csv", columns, rows)
    """

    def __init__(self, command: str, *patterns: str) -> None:
        self.command, self.patterns = command, patterns

    def check(self, out: StrPath) -> None:
        """Refuse a folder in which a file would be lost. `writing` does so too; this is for work that comes before."""
        out = Path(out)
        finish_swap(out)
        folders = {parent.as_posix() for pattern in self.patterns for parent in Path(pattern).parents}
        self._refuse_clashes(out, _matches(out, self.patterns), folders)

    @contextmanager
    def writing(self, out: StrPath, *, resumable: bool = False) -> Iterator[Path]:
        """Yield a draft folder, whose files move into `out` when the block ends without an error.

        Under torchrun every process enters the block. A `resumable` draft keeps its files for the next attempt.
        """
        out = Path(out)
        with ExitStack() as held:
            draft = distributed.from_leader(lambda: self._claim(out, held, resumable))
            yield draft
            distributed.gather(None)  # every process has written its share
            distributed.from_leader(lambda: self._publish(out, draft))

    def _claim(self, out: Path, held: ExitStack, resumable: bool) -> Path:
        self.check(out)
        if not out.exists():
            held.callback(_remove_if_empty, out)
        held.enter_context(locked(out / WORK_FOLDER, shown_as=out))
        held.callback(_leave_no_trace, out / WORK_FOLDER)
        return held.enter_context(draft_folder(out, self.command, resumable=resumable))

    def _refuse_clashes(self, out: Path, names: Iterable[str], folders: Iterable[str]) -> None:
        record, advice = _read_record(out), "Move it away, or name another folder."
        for name in folders:
            if os.path.lexists(out / name) and not (out / name).is_dir():
                raise InputError(f"{out / name} is a file, where `{self.command}` needs a folder. {advice}")
        for name in names:
            if name not in record and os.path.lexists(out / name):
                raise InputError(f"{out / name} is in the way: `{self.command}` did not write it. {advice}")
            if name in record and record[name].command != self.command:
                raise InputError(
                    f"{out} holds another command's results: {name} is from `{record[name].command}`. "
                    "Name another folder."
                )
        for name, written in record.items():
            if written.command == self.command and written.sha256 and written.sha256 != sha256(out / name):
                raise InputError(f"{out / name} has been edited since `{self.command}` wrote it. {advice}")

    def _publish(self, out: Path, draft: Path) -> None:
        new = {name: _Written(command=self.command, sha256=sha256(draft / name)) for name in files_in(draft)}
        self._refuse_clashes(out, new, {parent.as_posix() for name in new for parent in Path(name).parents})
        record = _read_record(out)
        old = {name: written for name, written in record.items() if written.command == self.command}
        others = {name: written for name, written in record.items() if name not in old}
        write_json(draft / _RECORD, _Record(files=others | new).model_dump())
        mark_private(draft)

        main = self.patterns[0]
        arriving = [*sorted(new, key=lambda name: name == main), _RECORD]
        if not (out / PRIVATE_MARK).exists():
            arriving.insert(0, PRIVATE_MARK)
        earlier = _free_name(out) if _worth_keeping(out, old, new) else None
        swap(out, draft, arriving=arriving, leaving=sorted(old, key=lambda name: name != main), keep_in=earlier)
        shutil.rmtree(draft)
        (out / _UNRECORDED_PICTURES).unlink(missing_ok=True)
        if earlier:
            logger.info(f"{out} held a different result, which is now in {out / earlier}.")


def _worth_keeping(out: Path, old: dict[str, _Written], new: dict[str, _Written]) -> bool:
    """Tables are results, so one that changes is kept with its files. So is a file that a user may have edited."""
    has_tables = any(name.endswith(".csv") for name in old)
    for name, written in old.items():
        if name not in new:
            if has_tables or not written.sha256:
                return True
        elif (name.endswith(".csv") or not written.sha256) and sha256(out / name) != new[name].sha256:
            return True
    return False


def _free_name(out: Path) -> str:
    return next(name for number in count(1) if not os.path.lexists(out / (name := f"earlier-{number}")))


def _matches(out: Path, patterns: Iterable[str]) -> list[str]:
    return [file.relative_to(out).as_posix() for pattern in patterns for file in sorted(out.glob(pattern))]


def _read_record(out: Path) -> dict[str, _Written]:
    """The files in `out` that our commands wrote, and that are still there."""
    files = {}
    if (out / _RECORD).exists():
        files = checked(_Record, read_json(out / _RECORD), where=f"{out / _RECORD}: ").files
    elif (out / PRIVATE_MARK).exists():
        for command, patterns in _UNRECORDED.items():
            if (out / patterns[0]).exists():
                files = dict.fromkeys(_matches(out, patterns), _Written(command=command)) | files
        if (out / _UNRECORDED_PICTURES).exists():
            listed = set((out / _UNRECORDED_PICTURES).read_text("utf-8").splitlines())
            pictures = listed.intersection(_matches(out, ("heatmaps/*", "dicom/*")))
            files |= dict.fromkeys(pictures, _Written(command="predict"))
    return {name: written for name, written in files.items() if (out / name).is_file()}


def _leave_no_trace(work_folder: Path) -> None:
    if all(entry.name.endswith(".lock") for entry in work_folder.iterdir()):
        shutil.rmtree(work_folder, ignore_errors=True)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
