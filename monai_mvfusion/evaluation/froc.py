"""How well findings lie on boxed lesions: hit rates and the FROC curve, with intervals by patient.

Only views with a box count. One without may hold a lesion that nobody marked, so its findings are neither hits nor
false marks.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from monai_mvfusion.evaluation.bootstrap import Draws, Ranking, Sample, resample
from monai_mvfusion.evaluation.intervals import Estimate, estimate
from monai_mvfusion.evaluation.metrics import Row, judged_rows
from monai_mvfusion.task import DEFAULT_TASK

FALSE_MARK_RATES = (0.1, 0.25, 0.5, 1, 2)


def score_findings(rows: Iterable[Row], *, seed: int = 0) -> dict[str, Any] | None:
    """The `findings` of metrics.json, from scored breasts with `lesions` and `findings`. None if no view has a box."""
    judged = judged_rows(rows)
    views = [
        _match(row["patient"], boxes, [finding for finding in row["findings"] if finding["view"] == view])
        for row in judged
        for view, boxes in row.get("lesions", {}).items()
        if boxes and row.get(view)
    ]
    if not views:
        return None
    sample = _Marks(views)
    (draws,) = resample([sample], seed=seed)

    def share(name: str) -> Estimate:
        return estimate("sensitivity", {"sensitivity": draws[name]}, sample)

    scored_views = sum(bool(row["CC"]) + bool(row["MLO"]) for row in judged)
    return {
        "counts": {
            "patients": sample.patients,
            "views": len(views),
            "lesions": sum(view.lesions for view in views),
            "views_without_a_box": scored_views - len(views),
        },
        "first_finding_in_a_box": share("first"),
        "lesions_hit": share("hit"),
        "false_marks_per_view": estimate("false", draws, sample),
        "sensitivity_at_false_marks": {str(rate): share(f"at {rate}") for rate in FALSE_MARK_RATES},
        "froc": _curve(views),
    }


class _View(NamedTuple):
    patient: str
    lesions: int
    first_hits: bool
    hits: list[float]  # for each lesion that is hit, the best score in its box
    false_marks: list[float]


def _match(patient: str, boxes: Sequence[Sequence[float]], findings: Sequence[Row]) -> _View:
    """A finding hits each box that holds the centre of its pixel. A second one in a box is not a false mark."""
    centres = np.array([[finding["x"], finding["y"]] for finding in findings])[:, None] + 0.5
    corners, scores = np.array(boxes), np.array([finding["score"] for finding in findings])
    inside = ((corners[:, :2] <= centres) & (centres <= corners[:, 2:])).all(axis=2)
    hits = [scores[within].max() for within in inside.T if within.any()]
    return _View(patient, len(boxes), inside[0].any(), hits, scores[~inside.any(axis=1)].tolist())


def _curve(views: Sequence[_View]) -> dict[str, list[float]]:
    """A point at the score of each hit, from the highest down, and one at the lowest score of all."""
    hits = np.sort([score for view in views for score in view.hits])
    false = np.sort([score for view in views for score in view.false_marks])
    scores = np.unique([*hits, np.concatenate([hits, false]).min()])[::-1]
    return {
        "score": scores.tolist(),
        "false_marks_per_view": ((len(false) - np.searchsorted(false, scores)) / len(views)).tolist(),
        "sensitivity": ((len(hits) - np.searchsorted(hits, scores)) / sum(view.lesions for view in views)).tolist(),
    }


class _Marks(Sample):
    def __init__(self, views: Sequence[_View]) -> None:
        super().__init__([view.patient for view in views], np.ones(len(views)), DEFAULT_TASK)
        self._sums = self.sums(np.array([[1, view.lesions, view.first_hits] for view in views]))
        marks = [
            (patient, is_hit, score)
            for patient, view in zip(self.patient, views, strict=True)
            for is_hit, scores in ((True, view.hits), (False, view.false_marks))
            for score in scores
        ]
        self._ranking = Ranking(*map(np.array, zip(*marks, strict=True)))

    def limiting_patients(self, metric: str) -> tuple[int, str]:
        return self.patients, "boxed"

    def measure(self, weights: np.ndarray) -> Draws:
        (views, lesions, first), curve = (weights @ self._sums).T, self._ranking.curve(weights)
        draws = {"first": first / views, "hit": curve.positives / lesions, "false": curve.negatives / views}
        for rate in FALSE_MARK_RATES:
            allowed = curve.false_alarms / views[:, None] <= rate
            draws[f"at {rate}"] = curve.found.max(axis=1, where=allowed, initial=0) / lesions
        return draws
