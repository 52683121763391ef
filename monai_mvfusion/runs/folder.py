"""Where a run keeps each thing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from monai_mvfusion.cohort.datalist import DataList, load_datalist
from monai_mvfusion.files import StrPath, write_text
from monai_mvfusion.runs.swap import draft_folder, files_in, finish_swap, swap

CHECKSUMS = "checksums.json"
PRIVATE_MARK = "NOT_FOR_SHARING.txt"
NOT_FOR_SHARING = """\
This folder holds patient data: IDs, file paths and possibly pictures. It is not for sharing.
To send a model to someone, use: mvfusion export RUN --out NAME.zip
"""


@dataclass(frozen=True)
class RunFolder:
    root: Path

    def __post_init__(self) -> None:
        finish_swap(self.root)  # so that no reader finds half of one model and half of another

    @property
    def weights(self) -> Path:
        return self.root / "models" / "model.pt"

    @property
    def latest(self) -> Path:
        return self.root / "models" / "latest.pt"

    @property
    def int8(self) -> Path:
        return self.root / "models" / "model.int8.onnx"

    @property
    def settings(self) -> Path:
        return self.root / "models" / "settings.json"

    @property
    def history(self) -> Path:
        return self.root / "logs" / "history.json"

    @property
    def datalist(self) -> Path:
        return self.root / "private" / "datalist.json"

    @property
    def seen(self) -> Path:
        return self.root / "private" / "seen.json"

    @property
    def out_of_fold(self) -> Path:
        return self.root / "private" / "out_of_fold.json"

    @property
    def calibrated_on(self) -> Path:
        """The patients and labels that `calibrate` used, by which an export knows whether they were few."""
        return self.root / "private" / "calibrated_on.json"

    @property
    def fingerprint(self) -> Path:
        return self.root / "private" / "fingerprint.json"

    @property
    def model_files(self) -> list[Path]:
        exported = [self.weights.with_suffix(suffix) for suffix in (".ts", ".onnx")]
        return [self.settings, self.weights, self.latest, self.history, self.int8, *exported]

    @property
    def event_files(self) -> list[Path]:
        """TensorBoard's, if they are a run's own."""
        return list(self.history.parent.glob("events.out.tfevents.*")) if self.settings.exists() else []

    @contextmanager
    def replacing(self, event_files: list[Path]) -> Iterator["RunFolder"]:
        """Yield an empty run to fill. It takes this one's place in one step, and until then the old model is whole."""
        with draft_folder(self.root, "run") as draft:
            mark_private(draft)
            yield RunFolder(draft)
            records = [self.datalist, self.seen, self.out_of_fold, self.calibrated_on, self.fingerprint]
            old = [*self.model_files, *records, *event_files]
            if (self.root / CHECKSUMS).exists():  # an unpacked export, with its model card
                old += [self.root / CHECKSUMS, self.root / "docs" / "README.md"]
            users_docs = set(self.root.glob("docs/*")).difference(old)
            arriving = [name for name in files_in(draft) if self.root / name not in users_docs]
            leaving = {file.relative_to(self.root).as_posix() for file in old}.difference(arriving)
            swap(self.root, draft, arriving=arriving, leaving=sorted(leaving))

    def read_datalist(self, named: StrPath | None = None, *, root: StrPath | None = None) -> DataList | None:
        """The list that the user `named`, or else the run's own. An export has none."""
        return load_datalist(named or self.datalist, root=root) if named or self.datalist.exists() else None


def mark_private(folder: Path) -> None:
    write_text(folder / PRIVATE_MARK, NOT_FOR_SHARING)
