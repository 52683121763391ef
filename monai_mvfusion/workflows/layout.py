"""Where a run keeps each thing."""

from dataclasses import dataclass
from pathlib import Path

from monai_mvfusion.files import write_text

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
    def datalist(self) -> Path:
        return self.root / "private" / "datalist.json"

    @property
    def seen(self) -> Path:
        return self.root / "private" / "seen.json"

    @property
    def history(self) -> Path:
        return self.root / "logs" / "history.json"


def mark_private(folder: Path) -> None:
    write_text(folder / "NOT_FOR_SHARING.txt", NOT_FOR_SHARING)
