"""What a model of two classes would do in a screening programme, at the sample's prevalence or at another."""

from typing import Any

import numpy as np

from monai_mvfusion.evaluation.bootstrap import Draws, Sample, Scores, resample
from monai_mvfusion.evaluation.intervals import Estimate, estimate

AT_THE_THRESHOLD = ("ppv", "npv", "recall_rate", "found_per_1000", "missed_per_1000")
SPECIFICITIES = (0.8, 0.9, 0.95)
SENSITIVITIES = (0.9, 0.95, 0.98)
_ROUNDING = 1e-9


def score_screening(scores: Scores, *, prevalence: float | None, seed: int) -> dict[str, Any]:
    """The `screening` of metrics.json. All but the figures at the model's threshold are points of the ROC curve."""
    (draws,) = resample([_Screening(scores, prevalence)], seed=seed)

    def on_the_curve(metric: str, target: float, *, fixed: str) -> Estimate:
        result = estimate(f"{metric} {target}", draws, scores)
        if result["value"] is not None and scores.limiting_patients(fixed)[0] * (1 - target) < 1 - _ROUNDING:
            result["note"] = "this point rests on the most extreme score, so its interval understates the uncertainty"
        return result

    def by_sensitivity(metric: str) -> dict[str, Estimate]:
        return {str(target): on_the_curve(metric, target, fixed="sensitivity") for target in SENSITIVITIES}

    return {
        "prevalence": prevalence or (float(scores.labels.mean()) if scores.patients else None),
        "restated": prevalence is not None,
        **{metric: estimate(metric, draws, scores) for metric in AT_THE_THRESHOLD},
        "sensitivity_at_specificity": {
            str(target): on_the_curve("sensitivity", target, fixed="specificity") for target in SPECIFICITIES
        },
        "specificity_at_sensitivity": by_sensitivity("specificity"),
        "ruled_out_at_sensitivity": by_sensitivity("ruled_out"),
        "missed_per_1000_at_sensitivity": by_sensitivity("missed_per_1000"),
    }


class _Screening(Sample):
    def __init__(self, scores: Scores, prevalence: float | None) -> None:
        self.patients, self._scores, self._prevalence = scores.patients, scores, prevalence

    def measure(self, weights: np.ndarray) -> Draws:
        cleared, _, _, found = (weights @ self._scores.cells).T
        curve = self._scores.ranking.curve(weights)
        with np.errstate(invalid="ignore"):
            share = self._prevalence or curve.positives / (curve.positives + curve.negatives)
            # Each cell of the confusion matrix as a share of the population.
            found, cleared = share * (found / curve.positives), (1 - share) * (cleared / curve.negatives)
            missed, false_alarms = share - found, 1 - share - cleared
            draws = {
                "ppv": found / (found + false_alarms),
                "npv": cleared / (cleared + missed),
                "recall_rate": found + false_alarms,
                "found_per_1000": 1000 * found,
                "missed_per_1000": 1000 * missed,
            }
            # The first point calls nothing positive.
            sensitivity = np.pad(curve.found, ((0, 0), (1, 0))) / curve.positives[:, None]
            specificity = 1 - np.pad(curve.false_alarms, ((0, 0), (1, 0))) / curve.negatives[:, None]
        rows = np.arange(len(weights))
        for target in SPECIFICITIES:
            last = (specificity >= target - _ROUNDING).sum(axis=1) - 1
            draws[f"sensitivity {target}"] = sensitivity[rows, last]
        for target in SENSITIVITIES:
            first = (sensitivity >= target - _ROUNDING).argmax(axis=1)
            lost, kept_out = share * (1 - sensitivity[rows, first]), specificity[rows, first]
            draws[f"specificity {target}"] = kept_out
            draws[f"ruled_out {target}"] = lost + (1 - share) * kept_out
            draws[f"missed_per_1000 {target}"] = 1000 * lost
        has_both = (curve.positives > 0) & (curve.negatives > 0)
        return {name: np.where(has_both, values, np.nan) for name, values in draws.items()}
