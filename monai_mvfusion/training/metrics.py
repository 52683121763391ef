"""Validation metrics over the whole set, gathered from all processes."""

from collections.abc import Callable
from statistics import fmean
from typing import Any

import torch
from ignite.metrics import Metric, MetricsLambda
from sklearn.metrics import f1_score, roc_auc_score

from monai_mvfusion.errors import InputError
from monai_mvfusion.training import distributed


class ValidationScores(Metric):
    """Collect an evaluator's `logits` and `labels`. Its methods give the metrics that are computed from them."""

    def __init__(self) -> None:
        super().__init__(output_transform=lambda output: (output["pred"], output["label"]))

    def reset(self) -> None:
        self._batches: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._gathered: tuple[torch.Tensor, torch.Tensor] | None = None

    def update(self, output: tuple[torch.Tensor, torch.Tensor]) -> None:
        self._batches.append((output[0].cpu(), output[1].cpu()))

    def compute(self) -> tuple[torch.Tensor, torch.Tensor]:
        if self._gathered is None:
            batches = [batch for shard in distributed.gather(self._batches) for batch in shard]
            logits, labels = (torch.cat(column) for column in zip(*batches, strict=True))
            if not logits.isfinite().all():
                raise diverged("A validation score")
            self._gathered = logits, labels
        return self._gathered

    def roc_auc(self) -> Metric:
        return self._derive(one_against_rest_auc)

    def macro_f1(self) -> Metric:
        return self._derive(lambda logits, labels: f1_score(labels, logits.argmax(dim=1), average="macro"))

    def loss(self, function: Callable[[torch.Tensor, torch.Tensor], Any]) -> Metric:
        return self._derive(function)

    def _derive(self, function: Callable[[torch.Tensor, torch.Tensor], Any]) -> Metric:
        return MetricsLambda(lambda scores: float(function(*scores)), self)


def one_against_rest_auc(logits: torch.Tensor, labels: torch.Tensor) -> float:
    """The ROC AUC; with more than two classes, the mean of each one's against the rest."""
    if logits.shape[1] == 2:
        return roc_auc_score(labels, margins_of(logits))
    probabilities = logits.double().softmax(dim=1)
    return fmean(roc_auc_score(labels == label, probabilities[:, label]) for label in labels.unique())


def margins_of(logits: torch.Tensor) -> torch.Tensor:
    """The log-odds of the second of two classes."""
    return logits[:, 1] - logits[:, 0]


def diverged(what: str) -> InputError:
    return InputError(
        f"{what} is not a finite number, so training stopped before it could spoil a checkpoint. "
        "Lower --learning-rate, and train again with --overwrite or in another folder."
    )
