"""Tell the user that a result cannot be relied on, and what to do about it. `index` imports this, so no PyTorch."""

import logging
from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

from monai_mvfusion.cohort.datalist import DataList, Item
from monai_mvfusion.cohort.summary import commonest
from monai_mvfusion.evaluation.intervals import MIN_PATIENTS

logger = logging.getLogger(__name__)

MIN_USEFUL_AUC = 0.6
MIN_TRAINING_PATIENTS = 10
MIN_FOR_A_TARGET, MAX_FOR_A_TARGET = 10, 100

_MORE = "Label more patients"
_RECALIBRATE = "Fit it again on more patients, with `mvfusion calibrate`, before you rely on a decision."


def needed_for_threshold(
    classes: int, *, sensitivity: float | None = None, specificity: float | None = None
) -> list[int]:
    """The fewest validation cases of each class on which a threshold means something.

    A target of 95% allows one miss in 20. With fewer cases than that, the single worst one sets the threshold.
    """
    needed = [MIN_PATIENTS] * classes
    for label, target in ((1, sensitivity), (0, specificity)):
        if target:
            one_miss_in = ceil(round(1 / max(1 - target, 1 / MAX_FOR_A_TARGET), 6))
            needed[label] = max(MIN_FOR_A_TARGET, one_miss_in)
    return needed


def warn_of_small_sections(datalist: DataList, **targets: float | None) -> None:
    """For `index` and the start of a training. `targets` are those of `needed_for_threshold`."""
    classes = datalist.task.classes
    goal = "".join(f" for a {name} of {target}" for name, target in targets.items() if target)
    checks = {
        "training": ([MIN_TRAINING_PATIENTS] * len(classes), f"to learn from. {_MORE}."),
        "validation": (
            needed_for_threshold(len(classes), **targets),
            f"to choose an epoch and a threshold{goal}. {_MORE}, or give it a larger share with `mvfusion index "
            "--split` and `--overwrite`.",
        ),
        "test": (
            [MIN_PATIENTS] * len(classes),
            f"for metrics such as the AUC. {_MORE}, or go by the pooled result of `mvfusion crossval`.",
        ),
    }
    for section, (needed, purpose) in checks.items():
        usable = [item for item in datalist.items(section) if not item.get("status")]
        found = [len({item["patient"] for item in usable if item["label"] == label}) for label in datalist.task.labels]
        short = [
            f"{count} {name} (needs {least})"
            for name, count, least in zip(classes, found, needed, strict=True)
            if count < least
        ]
        if short and datalist.items(section):
            logger.warning(f"Warning: the {section} section has too few patients, {' and '.join(short)}, {purpose}")


def model_advice(validation_auc: float, *, too_few_for_threshold: bool) -> list[str]:
    """It travels with the model, so it gives no count of patients."""
    advice = []
    if validation_auc < MIN_USEFUL_AUC:
        advice.append(
            f"The validation AUC is {validation_auc:.3f}, {_against_chance(validation_auc)}, so do not use this "
            "model's scores. Check the labels, look at `mvfusion preview`, and train on more patients."
        )
    if too_few_for_threshold:
        advice.append(f"The threshold was set on too few validation breasts to hold on new ones. {_RECALIBRATE}")
    return advice


def auc_advice(auc: Mapping[str, Any]) -> list[str]:
    """For the AUC on held-out breasts, with its interval."""
    if auc["value"] is None:
        return [
            f"Too few patients were scored to give an AUC, which needs {MIN_PATIENTS} of each class. "
            f"{_MORE}, or use `mvfusion crossval`, which tests on all of them."
        ]
    if auc["value"] < MIN_USEFUL_AUC:
        return [
            f"The AUC is {auc['value']:.3f}, {_against_chance(auc['value'])}, so do not use this model on such data. "
            "Check that the labels mean what they did in training, and look at `mvfusion preview`."
        ]
    if auc["low"] <= 0.5:
        return ["The AUC's interval includes 0.5, so the model may be no better than chance. Test on more patients."]
    return []


def unscored_advice(rows: Sequence[Item]) -> list[str]:
    """Breasts with no score are in no metric, which flatters a model if they are the hard ones."""
    reasons = [row["status"].removeprefix("not scored: ") for row in rows if row["probability"] is None]
    if not reasons:
        return []
    causes = commonest(reason.removeprefix("CC: ").removeprefix("MLO: ") for reason in reasons)
    return [
        f"{len(reasons)} of {len(rows)} breasts could not be scored, and are left out of the result: {causes}. "
        "`mvfusion preview` shows them. Put their files right, and run this again."
    ]


def _against_chance(auc: float) -> str:
    return "worse than chance (0.5)" if auc < 0.5 else "hardly better than chance (0.5)"
