"""Every metric under many resamples of patients at once.

A resample is a row of weights: how often each patient was drawn. Scores are sorted once, so a resample costs one pass.
"""

from collections.abc import Iterator, Sequence

import numpy as np

RESAMPLES = 2000
CALIBRATION_BINS = 10
_WEIGHTS_AT_ONCE = 250_000

Draws = dict[str, np.ndarray]


def calibration_bins(probabilities: np.ndarray) -> np.ndarray:
    """The equal-width bin of each probability, with scikit-learn's edges."""
    return np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], probabilities)


class Scores:
    """One model's scores for some breasts, arranged for weighting by patient."""

    def __init__(
        self, patients: Sequence[str], labels: Sequence[int], probabilities: Sequence[float], predictions: Sequence[int]
    ) -> None:
        numbers = {name: number for number, name in enumerate(sorted(set(patients)))}
        score = np.asarray(probabilities, dtype=np.float64)
        order = np.argsort(-score, kind="stable")
        score = score[order]
        patient = np.array([numbers[name] for name in patients], dtype=np.intp)[order]
        positive, flagged = (np.asarray(values)[order] == 1 for values in (labels, predictions))

        self.patients = len(numbers)
        self._positives, self._negatives = patient[positive], patient[~positive]
        self.suspicious_patients, self.benign_patients = len(set(self._positives)), len(set(self._negatives))

        # For each suspicious breast: how many breasts of each class score above it, or at least as high.
        positive_keys, negative_keys = -score[positive], -score[~positive]
        self._negatives_above = np.searchsorted(negative_keys, positive_keys, side="left")
        self._negatives_reached = np.searchsorted(negative_keys, positive_keys, side="right")
        self._positives_reached = np.searchsorted(positive_keys, positive_keys, side="right")

        # Each patient's share of the sums: 4 confusion cells, squared error, and the residual in each bin.
        self._sums = np.zeros((self.patients, 5 + CALIBRATION_BINS))
        np.add.at(self._sums, (patient, 2 * positive + flagged), 1)
        np.add.at(self._sums[:, 4], patient, (score - positive) ** 2)
        np.add.at(self._sums, (patient, 5 + calibration_bins(score)), score - positive)

    @property
    def confusion(self) -> dict[str, int]:
        cells = ("true_negative", "false_positive", "false_negative", "true_positive")
        return {cell: int(total) for cell, total in zip(cells, self._sums.sum(axis=0), strict=False)}

    def measure(self, weights: np.ndarray) -> Draws:
        """Each metric for each row of patient weights; NaN where the row lacks a class that the metric needs."""
        sums = weights @ self._sums
        cleared, false_alarms, missed, found, squared_error = sums[:, :5].T
        positives, negatives, errors = found + missed, cleared + false_alarms, missed + false_alarms

        positive_weights = weights.take(self._positives, axis=1)
        running_negatives = _running_total(weights.take(self._negatives, axis=1))
        negatives_above = running_negatives.take(self._negatives_above, axis=1)
        negatives_reached = running_negatives.take(self._negatives_reached, axis=1)
        positives_reached = _running_total(positive_weights).take(self._positives_reached, axis=1)
        misordered = np.einsum("ij,ij->i", positive_weights, negatives_above + negatives_reached) / 2
        precision = positives_reached / np.maximum(positives_reached + negatives_reached, 1)

        with np.errstate(invalid="ignore"):
            gaps = sums[:, 5:] / (positives + negatives)[:, None]
            return {
                "auc": 1 - misordered / (positives * negatives),
                "macro_f1": found / (2 * found + errors) + cleared / (2 * cleared + errors),
                "pr_auc": np.einsum("ij,ij->i", positive_weights, precision) / positives,
                "sensitivity": found / positives,
                "specificity": cleared / negatives,
                "brier": squared_error / (positives + negatives),
                "calibration_error": np.abs(gaps).sum(axis=1),
                "calibration_gaps": gaps,
            }


def resample(models: Sequence[Scores], *, seed: int) -> list[Draws]:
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
