"""Turn a network's margins into probabilities, and probabilities into decisions. Fit both on validation data only."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import expit

from monai_mvfusion.errors import InputError

logger = logging.getLogger(__name__)

# The slope is fitted per unit of the margins' spread. A floor under that spread keeps rounding noise from being
# stretched into confident probabilities, and the prior decides where a tiny validation set cannot.
_SPREAD_FLOOR = 0.5
_PRIOR_GAIN, _PRIOR_WIDTH = 1.0, 2.0
_MIN_GAIN = 0.1
_MAX_SLOPE = 10.0
# float32 rounds a probability to 1 beyond a logit of about 17, which would tie the most confident breasts.
_MAX_LOGIT_REACH = 12.0


@dataclass(frozen=True)
class Calibration:
    """probability = sigmoid(slope * margin + intercept), where a margin is logit[1] - logit[0]."""

    slope: float = 1.0
    intercept: float = 0.0

    def __post_init__(self) -> None:
        if not (0 < self.slope < np.inf and np.isfinite(self.intercept)):
            raise InputError(f"A calibration needs a positive slope and a finite intercept, not {self}.")

    def probabilities(self, margins: ArrayLike) -> np.ndarray:
        return expit(self.slope * np.asarray(margins, dtype=np.float64) + self.intercept)

    def fold(self, weight: Any, bias: Any) -> tuple[Any, Any]:
        """New parameters (tensors or arrays) for a two-class linear layer whose softmax is then calibrated."""
        if len(bias) != 2:
            raise InputError(f"Calibration needs a classifier with 2 classes, not {len(bias)}.")
        folded_bias = bias * self.slope
        folded_bias[1] += self.intercept
        return weight * self.slope, folded_bias


def fit_calibration(margins: ArrayLike, labels: ArrayLike) -> Calibration:
    """Platt scaling with a positive, bounded slope.

    The intercept is free, so the probabilities follow the share of suspicious breasts in `labels` and not the
    balanced classes of training.
    """
    scores, suspicious = _checked(margins, labels)
    positives, negatives = suspicious.sum(), (~suspicious).sum()
    if not (positives and negatives):
        logger.warning("The validation breasts are not of both classes, so the scores stay uncalibrated.")
        return Calibration()

    # Platt's softened targets give a separable set a finite optimum.
    targets = np.where(suspicious, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    centre, spread = scores.mean(), np.hypot(scores.std(), _SPREAD_FLOOR)
    standard = (scores - centre) / spread

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        gain, offset = parameters
        logits = gain * standard + offset
        residuals = expit(logits) - targets
        pull = (gain - _PRIOR_GAIN) / _PRIOR_WIDTH
        loss = np.sum(np.logaddexp(0, logits) - targets * logits) + pull**2 / 2
        return loss, np.array([residuals @ standard + pull / _PRIOR_WIDTH, residuals.sum()])

    max_gain = min(_MAX_SLOPE * spread, _MAX_LOGIT_REACH / max(np.abs(standard).max(), 1e-12))
    bounds = [(min(_MIN_GAIN, max_gain), max_gain), (None, None)]
    start = [min(_PRIOR_GAIN, max_gain), np.log(positives / negatives)]
    gain, offset = minimize(loss_and_gradient, start, jac=True, bounds=bounds, method="L-BFGS-B").x
    return Calibration(float(gain / spread), float(offset - gain * centre / spread))


def choose_threshold(probabilities: ArrayLike, labels: ArrayLike, *, sensitivity: float | None = None) -> float:
    """The threshold with the best macro F1, or the most specific one that reaches `sensitivity`.

    A breast is suspicious when probability >= threshold. The threshold lies midway between two observed scores, so
    rounding on another machine does not change a decision.
    """
    if sensitivity is not None and not 0 < sensitivity <= 1:
        raise InputError(f"sensitivity must be above 0 and at most 1, such as 0.9, not {sensitivity!r}.")
    scores, suspicious = _checked(probabilities, labels)
    positives, negatives = np.sort(scores[suspicious]), np.sort(scores[~suspicious])
    if sensitivity is not None and not len(positives):
        raise InputError("A threshold for a target sensitivity needs suspicious breasts in the validation data.")
    if sensitivity is None and not (len(positives) and len(negatives)):
        logger.warning("The validation breasts are not of both classes, so the threshold stays at 0.5.")
        return 0.5

    edges = np.concatenate([[0.0], np.unique(scores)])
    cuts = (edges[:-1] + edges[1:]) / 2
    missed, cleared = np.searchsorted(positives, cuts), np.searchsorted(negatives, cuts)
    found, false_alarms = len(positives) - missed, len(negatives) - cleared
    if sensitivity is not None:
        return float(cuts[np.lexsort((found, cleared, found / len(positives) >= sensitivity))[-1]])

    errors = missed + false_alarms
    macro_f1 = found / (2 * found + errors) + cleared / (2 * cleared + errors)
    # The first cut calls every breast suspicious, so it is the last resort. Of equals, the widest gap is safest.
    splits_the_scores = np.arange(len(cuts)) > 0
    return float(cuts[np.lexsort((np.diff(edges), macro_f1.round(12), splits_the_scores))[-1]])


def _checked(values: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    scores, classes = np.asarray(values, dtype=np.float64), np.asarray(labels)
    if scores.ndim != 1 or scores.shape != classes.shape:
        raise InputError(f"Expected one label for each score, but their shapes are {classes.shape} and {scores.shape}.")
    if not np.isfinite(scores).all():
        raise InputError("Some validation scores are not finite: the model has diverged. Lower the learning rate.")
    if not np.isin(classes, (0, 1)).all():
        raise InputError(f"Labels must be 0 or 1, not {np.unique(classes).tolist()}.")
    return scores, classes == 1
