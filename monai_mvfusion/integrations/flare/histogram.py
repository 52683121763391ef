"""Validation as counts: how many breasts of each class have a margin in each bin. Counts add up over sites."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.metrics import f1_score, roc_auc_score

from monai_mvfusion.evaluation.decisions import Fit, fit_decisions

WIDTH = 0.1
# Zero is an edge, so the counts give the uncalibrated decisions exactly. The two outer bins are open-ended.
CENTRES = (np.arange(-150, 150) + 0.5) * WIDTH
_FAR = 1e9


@dataclass(frozen=True)
class MarginCounts:
    counts: np.ndarray  # [class, bin]

    @classmethod
    def of(cls, margins: ArrayLike, labels: ArrayLike) -> Self:
        counts = np.zeros((2, len(CENTRES)), dtype=np.int64)
        np.add.at(counts, (np.asarray(labels), np.digitize(np.asarray(margins), CENTRES[1:] - WIDTH / 2)), 1)
        return cls(counts)

    def metrics(self, loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> dict[str, float]:
        margins, labels = self._breasts()
        logits = torch.tensor(_as_logits(margins))
        return {
            "val_auc": float(roc_auc_score(labels, margins)),
            "val_macro_f1": float(f1_score(labels, margins > 0, average="macro")),
            "val_loss": float(loss(logits, torch.tensor(labels))),
        }

    def fit(self, *, sensitivity: float | None = None, specificity: float | None = None) -> Fit:
        """The threshold is never inside an occupied bin, so the breasts have the sensitivity that their counts have."""
        margins, labels = self._breasts()
        fit = fit_decisions(_as_logits(margins), labels, sensitivity=sensitivity, specificity=specificity)
        called = fit.calibration.probabilities(_as_logits(margins))[:, 1] >= fit.thresholds[0]
        gap = [margins[~called].max(initial=-_FAR) + WIDTH / 2, margins[called].min(initial=_FAR) - WIDTH / 2]
        low, high = fit.calibration.probabilities(_as_logits(gap))[:, 1]
        return replace(fit, thresholds=(float(np.clip(fit.thresholds[0], low, high)),))

    def _breasts(self) -> tuple[np.ndarray, np.ndarray]:
        """A margin and a label for each counted breast, as if it lay at the centre of its bin."""
        return np.repeat(np.tile(CENTRES, 2), self.counts.ravel()), np.repeat([0, 1], self.counts.sum(axis=1))


def _as_logits(margins: ArrayLike) -> np.ndarray:
    return np.stack([np.zeros_like(margins), margins], axis=1)
