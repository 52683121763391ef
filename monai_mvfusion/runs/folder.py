"""Where a run keeps each thing."""

from dataclasses import dataclass
from pathlib import Path

from monai_mvfusion.cohort.datalist import DataList, load_datalist
from monai_mvfusion.errors import InputError
from monai_mvfusion.files import StrPath, write_text

CHECKSUMS = "checksums.json"
NOT_FOR_SHARING = """\
This folder holds patient data: IDs, file paths and possibly pictures. It is not for sharing.
To send a model to someone, use: mvfusion export RUN --out NAME.zip
"""


@dataclass(frozen=True)
class RunFolder:
    root: Path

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

    def remove_model(self, event_files: list[Path]) -> None:
        """Make room for another training. The settings go first, so that what is left is never taken for a model."""
        export_files = [self.root / CHECKSUMS, self.root / "docs" / "README.md"] * (self.root / CHECKSUMS).exists()
        for file in (*self.model_files, self.datalist, *event_files, *export_files):
            file.unlink(missing_ok=True)

    def read_datalist(self, named: StrPath | None = None, *, root: StrPath | None = None) -> DataList | None:
        """The list that the user `named`, or else the run's own. An export has none."""
        return load_datalist(named or self.datalist, root=root) if named or self.datalist.exists() else None


def refuse_other_results(folder: Path, sign: str) -> None:
    """`predict` and `evaluate` both write a predictions.csv, and neither may replace the other's."""
    if (folder / sign).exists():
        raise InputError(f"{folder} holds another command's results ({sign}). Name another folder.")


def mark_private(folder: Path) -> None:
    write_text(folder / "NOT_FOR_SHARING.txt", NOT_FOR_SHARING)
