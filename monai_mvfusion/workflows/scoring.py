"""The `settings` of inference.json and evaluate.json."""

from pathlib import Path

from monai_mvfusion.files import StrPath
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.workflows import bundle


def bundle_settings(bundle_root: StrPath) -> Settings:
    """The settings of the bundle's model or, before training, of the default recipe."""
    stored = RunFolder(Path(bundle_root)).settings
    return Settings.read(stored) if stored.exists() else bundle.resolve(bundle.parse(["train.json"], {}), "requested")
