"""The `settings` of inference.json, and the `evaluator` that evaluate.json takes from it."""

from pathlib import Path
from typing import Any

from monai.engines import SupervisedEvaluator

from monai_mvfusion.files import StrPath
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.workflows import bundle


def bundle_settings(bundle_root: StrPath) -> Settings:
    """The settings of the bundle's model or, before training, of the default recipe."""
    stored = RunFolder(Path(bundle_root)).settings
    return Settings.read(stored) if stored.exists() else bundle.resolve(bundle.parse(["train.json"], {}), "requested")


def inference_evaluator(
    config_dir: StrPath, *, bundle_root: StrPath, device: Any, precision: str, int8: bool, handlers: list[Any]
) -> SupervisedEvaluator:
    """The evaluator of inference.json, so that evaluation measures just what prediction does."""
    ids = {"bundle_root": Path(bundle_root), "device": device, "precision": precision, "int8": int8}
    parser = bundle.parse(["inference.json"], ids, configs=Path(config_dir))
    # Evaluation reads each image twice, with the other view and alone.
    parser.update({"breasts": None, "cache": "write", "handlers": handlers})
    return bundle.resolve(parser, "evaluator")
