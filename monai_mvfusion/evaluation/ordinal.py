"""The metrics of more than two ordered classes, under resamples of patients."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from monai_mvfusion.evaluation.bootstrap import Aucs, Draws
from monai_mvfusion.task import Task


class OrdinalScores(Aucs):
    """One model's probabilities `[breasts, classes]` and predictions. `recall_2` and `auc_2` are for the label 2."""

    def __init__(
        self, patients: Sequence[str], labels: ArrayLike, probabilities: np.ndarray, predictions: ArrayLike, task: Task
    ) -> None:
        super().__init__(patients, labels, probabilities, task)
        self._size = size = len(task.classes)
        cells = np.eye(size * size)[size * self.labels + np.asarray(predictions, dtype=np.intp)]
        squared_error = ((probabilities - np.eye(size)[self.labels]) ** 2).sum(axis=1, keepdims=True)
        self._sums = self.sums(np.hstack([cells, squared_error]))

    @property
    def confusion(self) -> list[list[int]]:
        """A row for each label, and a column for each prediction."""
        return self._sums[:, :-1].sum(axis=0).reshape(self._size, self._size).astype(int).tolist()

    def limiting_patients(self, metric: str) -> tuple[int, str]:
        if metric.startswith(("auc_", "recall_")):
            label = int(metric.partition("_")[2])
            return self.patients_with(self.labels == label), self.task.classes[label]
        return super().limiting_patients(metric)

    def measure(self, weights: np.ndarray) -> Draws:
        sums, labels = weights @ self._sums, np.arange(self._size)
        table = sums[:, :-1].reshape(-1, self._size, self._size)
        labelled, called, right = table.sum(axis=2), table.sum(axis=1), table.diagonal(axis1=1, axis2=2)
        total, distances = labelled.sum(axis=1), (labels - labels[:, None]) ** 2
        occurs = labelled + called > 0
        with np.errstate(invalid="ignore"):
            by_chance = np.einsum("ri,ij,rj->r", labelled, distances, called) / total
            return super().measure(weights) | {
                "kappa": 1 - np.einsum("rij,ij->r", table, distances) / by_chance,
                "accuracy": right.sum(axis=1) / total,
                "macro_f1": (2 * right / np.maximum(labelled + called, 1)).sum(axis=1) / occurs.sum(axis=1),
                "brier": sums[:, -1] / total,
                **{f"recall_{label}": right[:, label] / labelled[:, label] for label in labels},
            }
