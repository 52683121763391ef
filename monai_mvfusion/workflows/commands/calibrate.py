"""Fit a model's calibration and threshold again, on another hospital's data or for another target or prevalence."""

import logging
from pathlib import Path
from typing import Any

from monai_mvfusion.cohort.datalist import Item
from monai_mvfusion.errors import InputError
from monai_mvfusion.evaluation.calibration import logits_of
from monai_mvfusion.evaluation.decisions import fit_decisions
from monai_mvfusion.files import StrPath, require_empty, write_bytes, write_json
from monai_mvfusion.runs.advice import unscored_advice
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.folds import calibration_of, out_of_fold_logits
from monai_mvfusion.runs.model import cautions, save_bundle, save_model
from monai_mvfusion.runs.outputs import Outputs
from monai_mvfusion.runs.seen import UNKNOWN_OVERLAP, leave_out
from monai_mvfusion.runs.selection import has_too_few_cases
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.runs.training_data import require_files
from monai_mvfusion.task import class_probabilities
from monai_mvfusion.workflows.evidence import labelled_breasts
from monai_mvfusion.workflows.predictor import Predictor

logger = logging.getLogger(__name__)


def calibrate(
    model: StrPath,
    datalist: StrPath | None = None,
    *,
    out: StrPath,
    section: str = "validation",
    sensitivity: float | None = None,
    specificity: float | None = None,
    prevalence: float | None = None,
    dataset_dir: StrPath | None = None,
    match_ids: bool = True,
    trust: bool = False,
    **ids: Any,
) -> Settings:
    """Write a new run with the same ranking, and probabilities and a threshold that fit a section of `datalist`.

    Patients that the model trained on are left out, and `evaluate` leaves out those used here. A target
    `sensitivity` or `specificity` that the model already has stays, unless another is given. A `crossval`
    folder needs no list: its out-of-fold scores are used.

    Args:
        prevalence: the share of positive breasts that the probabilities are to follow, if not the section's own.
    """
    if section == "test":
        raise InputError("A threshold is never fitted on the test section. Use --section validation, or all.")
    outputs = Outputs("calibrate", "models/settings.json")
    require_empty(Path(out))
    with outputs.writing(out) as draft, Predictor(model, trust=trust, **ids) as predictor:
        target = RunFolder(draft)
        source, seen = predictor.model.folder, predictor.model.seen
        settings, task = predictor.settings, predictor.settings.task
        if sensitivity is not None or specificity is not None:
            settings = settings.changed(recipe={"sensitivity": sensitivity, "specificity": specificity}).for_task(task)
        prevalence = task.checked_prevalence(prevalence)
        rows, recipe = [], settings.recipe
        if not datalist and source.out_of_fold.exists():
            logits, labels = out_of_fold_logits(predictor.model)
        else:
            items = labelled_breasts(source.root, datalist, dataset_dir, section, usual="validation")
            if not items:
                raise InputError(f"{model} holds no data list. Name one: mvfusion calibrate MODEL LIST.json --out RUN")
            rows = _scored(predictor, *leave_out(items, seen.trained, match_ids=match_ids))
            logits, labels = logits_of([class_probabilities(row) for row in rows]), [row["label"] for row in rows]
        fit = fit_decisions(logits, labels, sensitivity=recipe.sensitivity, specificity=recipe.specificity)
        fit = fit.at_prevalence(prevalence) if prevalence else fit
        calibration, settings = fit.calibration, settings.with_thresholds(fit.thresholds)
        if old := settings.outcome:
            total = calibration_of(settings).then(calibration)
            outcome = {
                "calibration_slope": total.slope,
                "calibration_intercept": total.intercept,
                "prevalence": fit.prevalence,
                "too_few_for_threshold": has_too_few_cases(fit, settings),
                "bf16_margin_error": old.bf16_margin_error and calibration.slope * old.bf16_margin_error,
                "recalibrated_on": len(labels),
            }
            settings = settings.changed(outcome=outcome)

        save_bundle(target, predictor.model.configs, settings)
        seen.plus(validated=rows).save(target.seen)
        if rows:
            breasts = [{key: row[key] for key in ("patient", "linked", "label") if key in row} for row in rows]
            write_json(target.calibrated_on, {"format": 1, "breasts": breasts})
        for file in (source.history, source.datalist, source.out_of_fold):
            if file.exists():
                write_bytes(target.root / file.relative_to(source.root), file.read_bytes())
        save_model(target, predictor.model.network().state_dict(), calibration, settings)

    for note in cautions(settings):
        logger.info(note)
    if not seen.complete:
        logger.info(UNKNOWN_OVERLAP)
    logger.info(f"Wrote {out}: calibrated on {len(labels)} breasts, {settings.threshold_text}.")
    return settings


def _scored(predictor: Predictor, items: list[Item], known: list[Item]) -> list[Item]:
    """Those of `items` that get a score. The `known` breasts were left out."""
    require_files(items)
    scored, task = predictor.score(items), predictor.settings.task
    for advice in unscored_advice(scored):
        logger.warning(advice)
    rows = [row for row in scored if row["probability"] is not None]
    if len(set(labels := [row["label"] for row in rows])) < 2:
        hint = " With no list, it uses out-of-fold scores." if predictor.model.folder.out_of_fold.exists() else ""
        raise InputError(
            f"Calibration needs breasts of {task.two_classes}. There are {task.describe(labels)}, after "
            f"{len(known)} that the model trained on were left out.{hint}"
        )
    return rows
