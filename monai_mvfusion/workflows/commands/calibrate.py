"""Fit a model's calibration and threshold again, on another hospital's data or for another sensitivity."""

import logging
from pathlib import Path
from typing import Any

from scipy.special import logit

from monai_mvfusion.configs import copy_bundle
from monai_mvfusion.errors import InputError
from monai_mvfusion.evaluation.calibration import choose_threshold, fit_calibration
from monai_mvfusion.files import StrPath, require_empty, write_bytes
from monai_mvfusion.runs.folder import RunFolder, mark_private
from monai_mvfusion.runs.model import cautions, save_model
from monai_mvfusion.runs.seen import UNKNOWN_OVERLAP, Seen, leave_out
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.runs.training_data import require_files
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
    dataset_dir: StrPath | None = None,
    match_ids: bool = True,
    trust: bool = False,
    **ids: Any,
) -> Settings:
    """Write a new run with the same ranking, and probabilities and a threshold that fit a section of `datalist`.

    Patients that the model trained on are left out, and `evaluate` leaves out those used here. A target
    `sensitivity` that the model already has stays, unless another is given.
    """
    target = RunFolder(Path(out))
    require_empty(target.root)
    if section == "test":
        raise InputError("A threshold is never fitted on the test section. Use --section validation, or all.")
    with Predictor(model, trust=trust, **ids) as predictor:
        source, seen = predictor.model.folder, Seen.read(predictor.model.folder.seen)
        sensitivity = predictor.settings.recipe.sensitivity if sensitivity is None else sensitivity
        settings = predictor.settings.changed(recipe={"sensitivity": sensitivity})
        items = labelled_breasts(source.root, datalist, dataset_dir, section, usual="validation")
        if not items:
            raise InputError(f"{model} holds no data list, so name one: mvfusion calibrate MODEL LIST.json --out RUN")
        items, known = leave_out(items, seen.trained, match_ids=match_ids)
        require_files(items)
        rows = [row for row in predictor.score(items) if row["probability"] is not None]
        labels = [row["label"] for row in rows]
        if len(set(labels)) < 2:
            raise InputError(
                f"Calibration needs breasts of both classes. There are {labels.count(0)} benign and {labels.count(1)} "
                f"suspicious, after {len(known)} that the model trained on were left out."
            )
        margins = logit([min(max(row["probability"], 1e-7), 1 - 1e-7) for row in rows])
        calibration = fit_calibration(margins, labels)
        settings = settings.changed(
            threshold=choose_threshold(calibration.probabilities(margins), labels, sensitivity=sensitivity)
        )
        if old := settings.outcome:
            outcome = {
                "calibration_slope": calibration.slope * old.calibration_slope,
                "calibration_intercept": calibration.slope * old.calibration_intercept + calibration.intercept,
                "bf16_margin_error": old.bf16_margin_error and calibration.slope * old.bf16_margin_error,
                "recalibrated_on": len(rows),
            }
            settings = settings.changed(outcome=outcome)

        copy_bundle(predictor.model.configs, target.root)
        mark_private(target.root)
        seen.plus(validated=rows).save(target.seen)
        for old_file, new_file in ((source.history, target.history), (source.datalist, target.datalist)):
            if old_file.exists():
                write_bytes(new_file, old_file.read_bytes())
        save_model(target, predictor.model.network().state_dict(), calibration, settings)

    for note in cautions(settings) + [UNKNOWN_OVERLAP] * (not seen.complete):
        logger.info(note)
    logger.info(f"Wrote {target.root}: calibrated on {len(rows)} breasts, threshold {settings.threshold:.3f}.")
    return settings
