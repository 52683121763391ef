"""Every metric under many resamples of patients at once.

A resample is a row of weights: how often each patient was drawn. Scores are sorted once, so a resample costs one pass.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from monai_mvfusion.task import DEFAULT_TASK, Task

RESAMPLES = 2000
CALIBRATION_BINS = 10
_WEIGHTS_AT_ONCE = 250_000

Draws = dict[str, np.ndarray]


def calibration_bins(probabilities: np.ndarray) -> np.ndarray:
    """The equal-width bin of each probability, with scikit-learn's edges."""
    return np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], probabilities)


class Sample:
    """Labelled breasts, arranged for weighting by patient. A subclass adds what it measures."""

    def __init__(self, patients: Sequence[str], labels: ArrayLike, task: Task) -> None:
        numbers = {name: number for number, name in enumerate(sorted(set(patients)))}
        self.patients, self.task = len(numbers), task
        self.patient = np.array([numbers[name] for name in patients], dtype=np.intp)
        self.labels = np.asarray(labels, dtype=np.intp)

    def measure(self, weights: np.ndarray) -> Draws:
        """Each metric for each row of patient weights; NaN where the row lacks a class that the metric needs."""
        raise NotImplementedError

    def limiting_patients(self, metric: str) -> tuple[int, str]:
        """How many patients a metric really rests on, and what kind of breast they have."""
        if metric in ("brier", "calibration_error", "accuracy"):
            return self.patients, "scored"
        classes = [(self.patients_with(self.labels == label), name) for label, name in enumerate(self.task.classes)]
        if self.task.binary:
            return {"specificity": classes[0], "sensitivity": classes[1]}.get(metric, min(classes))
        commonest = classes.index(max(classes))
        return self.patients_with(self.labels != commonest), f"non-{self.task.classes[commonest]}"

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each patient's total of `values`, `[breasts, columns]`."""
        totals = np.zeros((self.patients, values.shape[1]))
        np.add.at(totals, self.patient, values)
        return totals

    def patients_with(self, chosen: np.ndarray) -> int:
        return len(np.unique(self.patient[chosen]))


class Curve(NamedTuple):
    """For each resample, a point at the score of each positive breast, from the highest down."""

    weights: np.ndarray  # of those breasts
    found: np.ndarray  # positives that score at least as high
    false_alarms: np.ndarray  # negatives that do
    misordered: np.ndarray  # one number a resample: pairs in which the negative scores higher, and half the ties
    positives: np.ndarray
    negatives: np.ndarray


class Ranking:
    """One class against the rest, sorted by score."""

    def __init__(self, patient: np.ndarray, positive: np.ndarray, score: np.ndarray) -> None:
        order = np.argsort(-score, kind="stable")
        patient, positive, keys = patient[order], positive[order], -score[order]
        self._positives, self._negatives = patient[positive], patient[~positive]
        self._negatives_above = np.searchsorted(keys[~positive], keys[positive], side="left")
        self._negatives_reached = np.searchsorted(keys[~positive], keys[positive], side="right")
        self._positives_reached = np.searchsorted(keys[positive], keys[positive], side="right")

    def curve(self, weights: np.ndarray) -> Curve:
        own = weights.take(self._positives, axis=1)
        positives, negatives = _running_total(own), _running_total(weights.take(self._negatives, axis=1))
        above, reached = negatives.take(self._negatives_above, axis=1), negatives.take(self._negatives_reached, axis=1)
        misordered = np.einsum("ij,ij->i", own, above + reached) / 2
        found = positives.take(self._positives_reached, axis=1)
        return Curve(own, found, reached, misordered, positives[:, -1], negatives[:, -1])


class Aucs(Sample):
    """The ROC AUC alone; for more than two classes, the mean over those that occur of each against the rest.

    Args:
        strata: groups of positions. Only breasts of one group are then compared with each other.
    """

    def __init__(
        self,
        patients: Sequence[str],
        labels: ArrayLike,
        probabilities: np.ndarray,
        task: Task,
        *,
        strata: Iterable[Sequence[int]] | None = None,
    ) -> None:
        super().__init__(patients, labels, task)
        groups: list[Any] = [slice(None)] if strata is None else list(strata)
        self._rankings = {
            label: [Ranking(self.patient[g], self.labels[g] == label, probabilities[g, label]) for g in groups]
            for label in ([1] if task.binary else np.unique(self.labels).tolist() or [0])
        }

    def measure(self, weights: np.ndarray) -> Draws:
        each = {}
        for label, rankings in self._rankings.items():
            curves = [ranking.curve(weights) for ranking in rankings]
            pairs = np.sum([curve.positives * curve.negatives for curve in curves], axis=0)
            with np.errstate(invalid="ignore"):
                each[f"auc_{label}"] = 1 - np.sum([curve.misordered for curve in curves], axis=0) / pairs
        return {"auc": np.mean(list(each.values()), axis=0)} | each


class Scores(Sample):
    """One model's scores for a task of two classes."""

    def __init__(
        self,
        patients: Sequence[str],
        labels: ArrayLike,
        probabilities: ArrayLike,
        predictions: ArrayLike,
        task: Task = DEFAULT_TASK,
    ) -> None:
        super().__init__(patients, labels, task)
        score, positive = np.asarray(probabilities, dtype=np.float64), self.labels == 1
        self.ranking = Ranking(self.patient, positive, score)
        cells = np.eye(4)[2 * positive + (np.asarray(predictions) == 1)]
        residuals = (score - positive)[:, None]
        self._sums = self.sums(
            np.hstack([cells, residuals**2, np.eye(CALIBRATION_BINS)[calibration_bins(score)] * residuals])
        )
        self.cells = self._sums[:, :4]  # each patient's breasts in the four cells of `confusion`

    @property
    def confusion(self) -> dict[str, int]:
        cells = ("true_negative", "false_positive", "false_negative", "true_positive")
        return {cell: int(total) for cell, total in zip(cells, self.cells.sum(axis=0), strict=True)}

    def measure(self, weights: np.ndarray) -> Draws:
        sums, curve = weights @ self._sums, self.ranking.curve(weights)
        cleared, false_alarms, missed, found, squared_error = sums[:, :5].T
        positives, negatives, errors = found + missed, cleared + false_alarms, missed + false_alarms
        precision = curve.found / np.maximum(curve.found + curve.false_alarms, 1)

        with np.errstate(invalid="ignore"):
            gaps = sums[:, 5:] / (positives + negatives)[:, None]
            return {
                "auc": 1 - curve.misordered / (positives * negatives),
                "macro_f1": found / (2 * found + errors) + cleared / (2 * cleared + errors),
                "pr_auc": np.einsum("ij,ij->i", curve.weights, precision) / positives,
                "sensitivity": found / positives,
                "specificity": cleared / negatives,
                "brier": squared_error / (positives + negatives),
                "calibration_error": np.abs(gaps).sum(axis=1),
                "calibration_gaps": gaps,
            }


def resample(models: Sequence[Sample], *, seed: int) -> list[Draws]:
    """Each model's metrics on the data as it is (index 0), then on the same resamples of the patients they share."""
    parts = [[model.measure(weights) for model in models] for weights in _weights(models[0].patients, seed)]
    return [
        {name: np.concatenate([part[name] for part in model_parts]) for name in model_parts[0]}
        for model_parts in zip(*parts, strict=True)
    ]


def _weights(patients: int, seed: int) -> Iterator[np.ndarray]:
    yield np.ones((1, patients), dtype=np.intp)
    if not patients:
        return
    random = np.random.default_rng(seed)
    step = max(1, _WEIGHTS_AT_ONCE // patients)
    for start in range(0, RESAMPLES, step):
        rows = min(step, RESAMPLES - start)
        drawn = random.integers(patients, size=(rows, patients)) + patients * np.arange(rows)[:, None]
        yield np.bincount(drawn.ravel(), minlength=rows * patients).reshape(rows, patients)


def _running_total(weights: np.ndarray) -> np.ndarray:
    totals = np.zeros((len(weights), weights.shape[1] + 1), dtype=weights.dtype)
    np.cumsum(weights, axis=1, out=totals[:, 1:])
    return totals
