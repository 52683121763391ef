"""Turn probabilities into decisions. Fit the thresholds on validation data only.

A breast's grade is its expected label, which for two classes is the probability of the second. Its prediction is the
number of thresholds that the grade reaches: see `Task.score`.
"""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit

from monai_mvfusion.errors import InputError
from monai_mvfusion.evaluation.calibration import Calibration, checked_scores, fit_calibration, restate

logger = logging.getLogger(__name__)

_KAPPA_STEPS = 20
_MIN_KAPPA = 0.05  # keeps the thresholds of a model that knows nothing apart


@dataclass(frozen=True)
class Fit:
    """All that is fitted on validation breasts once the weights are chosen."""

    calibration: Calibration
    thresholds: tuple[float, ...]
    prevalence: float | None  # the share of positive breasts that the probabilities follow, for two classes
    class_sizes: tuple[int, ...]  # how many validation breasts each class has

    def at_prevalence(self, wanted: float) -> "Fit":
        """The same decisions, with probabilities for a population in which the share `wanted` is positive."""
        if self.prevalence is None:
            raise InputError("--prevalence needs validation breasts of both of two classes.")
        shift = Calibration(1.0, float(logit(wanted) - logit(self.prevalence)))
        threshold = restate(self.thresholds[0], fitted=self.prevalence, wanted=wanted)
        return Fit(self.calibration.then(shift), (threshold,), wanted, self.class_sizes)


def fit_decisions(
    logits: ArrayLike, labels: ArrayLike, *, sensitivity: float | None = None, specificity: float | None = None
) -> Fit:
    """The calibration and the thresholds for validation logits `[breasts, classes]`. The targets need two classes."""
    scores, classes = checked_scores(logits, labels)
    calibration = fit_calibration(scores, classes)
    probabilities = calibration.probabilities(scores)
    sizes = tuple(int((classes == label).sum()) for label in range(scores.shape[1]))
    if scores.shape[1] > 2:
        return Fit(calibration, kappa_thresholds(probabilities), None, sizes)
    threshold = choose_threshold(probabilities[:, 1], classes, sensitivity=sensitivity, specificity=specificity)
    return Fit(calibration, (threshold,), float(classes.mean()) if len(set(classes)) == 2 else None, sizes)


def choose_threshold(
    probabilities: ArrayLike, labels: ArrayLike, *, sensitivity: float | None = None, specificity: float | None = None
) -> float:
    """For two classes: the threshold with the best macro F1, or the best of those that reach a target.

    A breast is positive when its probability >= threshold. The threshold lies midway between two observed scores, so
    rounding on another machine does not change a decision.
    """
    for name, target in (("sensitivity", sensitivity), ("specificity", specificity)):
        if target is not None and not 0 < target <= 1:
            raise InputError(f"{name} must be above 0 and at most 1, such as 0.9, not {target!r}.")
    second = np.asarray(probabilities, dtype=np.float64)
    both, classes = checked_scores(np.stack([1 - second, second], axis=-1), labels)
    positives, negatives = np.sort(both[classes == 1, 1]), np.sort(both[classes == 0, 1])
    if (sensitivity and not len(positives)) or (specificity and not len(negatives)):
        raise InputError("A threshold for a target sensitivity or specificity needs validation breasts of that class.")
    if not (sensitivity or specificity or (len(positives) and len(negatives))):
        logger.warning("The validation breasts are all of one class, so the threshold stays at 0.5.")
        return 0.5

    # Only a target specificity can need a threshold above every score.
    edges = np.concatenate([[0.0], np.unique(second), [1.0] if specificity else []])
    cuts = (edges[:-1] + edges[1:]) / 2
    missed, cleared = np.searchsorted(positives, cuts), np.searchsorted(negatives, cuts)
    found, false_alarms = len(positives) - missed, len(negatives) - cleared
    if sensitivity:
        return float(cuts[np.lexsort((found, cleared, found / len(positives) >= sensitivity))[-1]])
    if specificity:
        return float(cuts[np.lexsort((cleared, found, cleared / len(negatives) >= specificity))[-1]])

    errors = missed + false_alarms
    macro_f1 = found / (2 * found + errors) + cleared / (2 * cleared + errors)
    # The first cut calls every breast positive, so it is the last resort. Of equals, the widest gap is safest.
    splits_the_scores = np.arange(len(cuts)) > 0
    return float(cuts[np.lexsort((np.diff(edges), macro_f1.round(12), splits_the_scores))[-1]])


def kappa_thresholds(probabilities: np.ndarray) -> tuple[float, ...]:
    """For ordered classes: the thresholds with the highest quadratic kappa that `probabilities` let one expect.

    Rounding the grade gives the least squared error, but calls the outer classes too seldom. Kappa is highest when the
    thresholds 0.5, 1.5, ... are drawn towards the mean grade by the factor kappa itself. That is one number to
    estimate, where a free search would fit each threshold to the few validation breasts near it.
    """
    labels = np.arange(probabilities.shape[1])
    grades, squares = probabilities @ labels, probabilities @ labels**2
    mean, kappa = grades.mean(), 1.0
    for _ in range(_KAPPA_STEPS):
        thresholds = mean + kappa * (labels[1:] - 0.5 - mean)
        predictions = np.searchsorted(thresholds, grades, side="right")
        error = np.mean(squares - 2 * grades * predictions + predictions**2)
        by_chance = squares.mean() - 2 * mean * predictions.mean() + np.mean(predictions**2)
        kappa = max(1 - error / max(by_chance, 1e-12), _MIN_KAPPA)
    return tuple(thresholds.tolist())
