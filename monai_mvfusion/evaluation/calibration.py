"""Turn a network's logits `[breasts, classes]` into probabilities. Fit this on validation data only."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit, softmax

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
# Classes are ordered, so a label is this much less likely to be wrong by each further step.
_STEP_DOUBT = 0.1


@dataclass(frozen=True)
class Calibration:
    """probabilities = softmax(slope * logits + intercepts), where the first class has the intercept 0.

    With two classes that is sigmoid(slope * margin + intercept), where a margin is logit[1] - logit[0].

    Attributes:
        intercept: one for each class after the first. A single number serves them all.
    """

    slope: float = 1.0
    intercept: float | tuple[float, ...] = 0.0

    def __post_init__(self) -> None:
        if not (0 < self.slope < np.inf and np.isfinite(self.intercept).all()):
            raise InputError(f"A calibration needs a positive slope and a finite intercept, not {self}.")

    def probabilities(self, logits: ArrayLike) -> np.ndarray:
        """The probability of each class, `[breasts, classes]`."""
        scaled = self.slope * np.asarray(logits, dtype=np.float64)
        scaled[..., 1:] += self.intercept
        return softmax(scaled, axis=-1)

    def fold(self, weight: Any, bias: Any) -> tuple[Any, Any]:
        """New parameters (tensors or arrays) for a linear layer whose softmax is then calibrated."""
        folded_bias = bias * self.slope
        for label, intercept in enumerate(np.broadcast_to(self.intercept, len(bias) - 1).tolist(), start=1):
            folded_bias[label] += intercept
        return weight * self.slope, folded_bias

    def then(self, later: "Calibration") -> "Calibration":
        """One calibration that does what this one and then `later` do."""
        return _calibration(later.slope * self.slope, later.slope * np.asarray(self.intercept) + later.intercept)


def fit_calibration(logits: ArrayLike, labels: ArrayLike) -> Calibration:
    """Platt scaling for any number of classes: one positive, bounded slope, and an intercept for each class.

    The intercepts are free, so the probabilities follow the share of each class in `labels` and not the balanced
    classes of training.
    """
    scores, classes = checked_scores(logits, labels)
    sizes = np.bincount(classes, minlength=scores.shape[1])
    if np.count_nonzero(sizes) < 2:
        logger.warning("The validation breasts are all of one class, so the scores stay uncalibrated.")
        return Calibration()

    targets = _softened_targets(sizes)[classes]
    centre = (scores - scores[:, :1]).mean(axis=0)
    centred = scores - scores[:, :1] - centre
    spread = np.hypot(np.diff(centred).std(), _SPREAD_FLOOR)
    standard = centred / spread

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        gain, offsets = parameters[0], np.append(0, parameters[1:])
        log_probabilities = log_softmax(gain * standard + offsets, axis=1)
        residuals = np.exp(log_probabilities) - targets
        pull = (gain - _PRIOR_GAIN) / _PRIOR_WIDTH
        loss = pull**2 / 2 - np.sum(targets * log_probabilities)
        return loss, np.append(np.sum(residuals * standard) + pull / _PRIOR_WIDTH, residuals[:, 1:].sum(axis=0))

    max_gain = min(_MAX_SLOPE * spread, _MAX_LOGIT_REACH / max(np.abs(np.diff(standard)).max(), 1e-12))
    bounds = [(min(_MIN_GAIN, max_gain), max_gain), *[(None, None)] * (len(sizes) - 1)]
    start = [min(_PRIOR_GAIN, max_gain), *np.log(np.maximum(sizes[1:], 1) / max(sizes[0], 1))]
    gain, *offsets = minimize(loss_and_gradient, start, jac=True, bounds=bounds, method="L-BFGS-B").x
    return _calibration(gain / spread, np.array(offsets) - gain * centre[1:] / spread)


def restate(probability: float, *, fitted: float, wanted: float) -> float:
    """Bayes' rule: a probability that holds where a share `fitted` of breasts is positive, for the share `wanted`."""
    return float(expit(logit(probability) + logit(wanted) - logit(fitted)))


def logits_of(probabilities: ArrayLike) -> np.ndarray:
    """Logits whose softmax is `probabilities`, `[breasts, classes]`, short of what float32 rounds to 0 or 1."""
    return np.log(np.clip(np.asarray(probabilities, dtype=np.float64), 1e-7, 1 - 1e-7))


def checked_scores(values: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Finite logits or probabilities `[breasts, classes]`, and a label for each breast."""
    scores, classes = np.asarray(values, dtype=np.float64), np.asarray(labels)
    if scores.ndim != 2 or scores.shape[:1] != classes.shape:
        raise InputError(
            f"Expected one label for each row of [breasts, classes] scores, but the shapes are {classes.shape} and "
            f"{scores.shape}."
        )
    if not np.isfinite(scores).all():
        raise InputError("Some validation scores are not finite: the model has diverged. Lower the learning rate.")
    if not np.isin(classes, range(scores.shape[1])).all():
        raise InputError(f"Labels must be from 0 to {scores.shape[1] - 1}, not {np.unique(classes).tolist()}.")
    return scores, classes.astype(np.intp)


def _softened_targets(sizes: np.ndarray) -> np.ndarray:
    """Platt's targets, a row for each class. They give a separable set, or a missing class, a finite optimum."""
    labels, doubt = np.arange(len(sizes)), 1 / (sizes[:, None] + 2)
    own = np.eye(len(sizes))
    others = _STEP_DOUBT ** np.abs(labels - labels[:, None]) - own
    return (1 - doubt) * own + doubt * others / others.sum(axis=1, keepdims=True)


def _calibration(slope: float, intercepts: np.ndarray) -> Calibration:
    values = np.ravel(intercepts).tolist()
    return Calibration(float(slope), tuple(values) if values[1:] else values[0])
