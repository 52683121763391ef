"""Which epoch of a training, or round of a federation, is kept, and what its settings record of it."""

from typing import Any

from monai_mvfusion.evaluation.decisions import Fit
from monai_mvfusion.files import write_text
from monai_mvfusion.runs.advice import needed_for_threshold
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.settings import Settings


def is_best_so_far(row: dict[str, Any], kept: Settings | None) -> bool:
    """For a row of the history: the highest validation AUC wins and, among equals, the lowest validation loss."""
    if not (kept and (outcome := kept.outcome)) or kept.recipe.keep == "last":
        return True
    return (row["val_auc"], -row["val_loss"]) > (outcome.validation_auc, -outcome.validation_loss)


def with_epoch(settings: Settings, row: dict[str, Any], fit: Fit) -> Settings:
    outcome = {
        "finished": False,
        "best_epoch": row["epoch"],
        "validation_auc": row["val_auc"],
        "validation_loss": row["val_loss"],
        "calibration_slope": fit.calibration.slope,
        "calibration_intercept": fit.calibration.intercept,
        "prevalence": fit.prevalence,
        "too_few_for_threshold": has_too_few_cases(fit, settings),
    }
    return settings.changed(outcome=outcome).with_thresholds(fit.thresholds)


def has_too_few_cases(fit: Fit, settings: Settings) -> bool:
    recipe = settings.recipe
    needed = needed_for_threshold(len(fit.class_sizes), sensitivity=recipe.sensitivity, specificity=recipe.specificity)
    return any(size < least for size, least in zip(fit.class_sizes, needed, strict=True))


def mark_finished(folder: RunFolder, kept: Settings, *, bf16_margin_error: float | None = None) -> Settings:
    finished = kept.changed(outcome={"finished": True, "bf16_margin_error": bf16_margin_error})
    write_text(folder.settings, finished.model_dump_json(indent=1))
    return finished
