"""What cross-validation and ablation share: train a model, and score breasts that were held out from it."""

from typing import Any

from monai.engines import SupervisedEvaluator

from monai_mvfusion.cohort.datalist import Item
from monai_mvfusion.configs import CONFIGS
from monai_mvfusion.errors import InputError
from monai_mvfusion.evaluation.calibration import Calibration
from monai_mvfusion.files import StrPath
from monai_mvfusion.inference.scores import score_items
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.folds import recalibrate
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.runs.training_data import require_files
from monai_mvfusion.training import Progress, distributed
from monai_mvfusion.workflows.bundle import requested_settings
from monai_mvfusion.workflows.commands.train import train_like
from monai_mvfusion.workflows.scoring import inference_evaluator


def check_request(preset: str, ids: dict[str, Any]) -> Settings:
    """Check the overrides before any work."""
    distributed.join_group()
    if ids.get("start_from"):
        raise InputError("--start-from cannot be used here: its weights may have seen the held-out patients.")
    return requested_settings(preset, ids)


def train_one(datalist: StrPath, run: RunFolder, test: list[Item], ids: dict[str, Any], *, first: RunFolder) -> None:
    """All runs of a study use the configs of its `first`, even if the package is upgraded in between."""
    require_files(test)
    train_like(first.root, datalist, run.root, **ids)
    distributed.gather(None)  # the model is written
    run.latest.unlink(missing_ok=True)  # up to four times the model's size, and of no use once it is finished


def evaluator_of(run: RunFolder, ids: dict[str, Any], *, calibration: Calibration | None = None) -> SupervisedEvaluator:
    """What scores with a trained run. A frozen backbone's features come from the cache.

    Args:
        calibration: takes the place of the run's own.
    """
    hardware = {name: ids.get(name, "auto") for name in ("device", "precision")}
    settings, handlers = Settings.read(run.settings), [Progress(title="Scoring")]
    if calibration and not settings.recipe.frozen and hardware["precision"] == "auto":
        hardware["precision"] = "fp32"  # the guard on bf16 knows only the run's own calibration and thresholds
    evaluator = inference_evaluator(CONFIGS, bundle_root=run.root, int8=False, handlers=handlers, **hardware)
    network = evaluator.network
    if calibration:
        recalibrate(network.plain, settings, calibration)  # type: ignore[arg-type]
    if settings.recipe.frozen:
        network.use_cached_features()  # type: ignore[operator]
    return evaluator


def score_breasts(run: RunFolder, items: list[Item], ids: dict[str, Any]) -> list[Item]:
    """`items` with the run's scores."""
    scores = score_items(evaluator_of(run, ids), Settings.read(run.settings), items)
    return [item | score for item, score in zip(items, scores, strict=True)]
