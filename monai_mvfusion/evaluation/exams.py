"""From scored breasts to exams: one visit of one patient."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from monai_mvfusion.cohort.patients.links import SEEN
from monai_mvfusion.task import SCORE_KEYS, Task, grade

BOTH_BREASTS = "ok"
_KEPT = (*SCORE_KEYS, "probability_at_prevalence", "fold", "note", SEEN)


def as_exams(breasts: Iterable[Mapping[str, Any]], task: Task) -> list[dict[str, Any]]:
    """One row an exam, in order of appearance. As in a radiologist's report, the higher breast decides.

    The score is that of the breast under `higher_side`, and `status` says if the other was missing or not scored.
    The label is the highest of the breasts' labels. It is unknown if an unlabelled breast could raise it.
    """
    visits = defaultdict(list)
    for breast in breasts:
        visits[breast["patient"], breast.get("study", "")].append(breast)
    return [{"patient": patient, "study": study} | _exam(own, task) for (patient, study), own in visits.items()]


def _exam(breasts: list[Mapping[str, Any]], task: Task) -> dict[str, Any]:
    exam: dict[str, Any] = {"probability": None, "prediction": None, "status": "not scored"}
    labels = [breast["label"] for breast in breasts if breast.get("label") is not None]
    if labels and (len(labels) == len(breasts) or max(labels) == task.labels[-1]):
        exam["label"] = max(labels)
    if not (scored := [breast for breast in breasts if breast.get("probability") is not None]):
        return exam

    higher = max(scored, key=lambda breast: (breast["prediction"], grade(breast)))
    exam |= {key: higher[key] for key in _KEPT if key in higher}
    exam |= {"higher_side": higher["laterality"], "status": BOTH_BREASTS}
    for side in "LR":
        if all(breast["laterality"] != side for breast in scored):
            is_listed = any(breast["laterality"] == side for breast in breasts)
            exam["status"] = f"one breast: {side} {'was not scored' if is_listed else 'is missing'}"
    return exam
