"""The focal loss, scaled as it is written in the literature."""

import torch
from monai import losses


class ClassFocalLoss(torch.nn.Module):
    """The mean of -alpha_t (1 - p_t)^gamma log p_t over a batch of logits `[B, classes]` and class indices `[B]`.

    Args:
        alpha: the weight of class 1, with 1 - alpha for class 0. None weighs every class by 1.
    """

    def __init__(self, *, gamma: float = 2.0, alpha: float | None = None) -> None:
        super().__init__()
        self.terms = losses.FocalLoss(use_softmax=True, to_onehot_y=True, gamma=gamma, alpha=alpha, reduction="none")

    def forward(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        # MONAI's own mean also divides by the number of classes.
        return self.terms(logits.float(), labels.reshape(-1, 1)).sum(dim=1).mean()
