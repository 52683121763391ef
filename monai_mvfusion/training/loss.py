"""The focal loss, scaled as it is written in the literature, and the loss that trains the lesion finder."""

import torch
from monai import losses
from torch.nn import functional

from monai_mvfusion.networks.finder import AIR

LABEL_WEIGHT = 0.1
SCALE_WEIGHT = 0.5
_EDGE_OF_BOX, _FAR_FROM_BOX = 0.1, 0.005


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


class BreastLoss(torch.nn.Module):
    """`classes` of the logits and, if the network has a finder, a loss on its score maps.

    A view with boxes teaches the finder where to look. A view without any is not taken for a normal one: there the
    finder learns only that the odds of a lesion should follow the breast's label.
    """

    def __init__(self, classes: torch.nn.Module) -> None:
        super().__init__()
        self.classes = classes

    def forward(
        self, output: tuple[torch.Tensor, torch.Tensor | None], target: tuple[torch.Tensor, torch.Tensor]
    ) -> torch.Tensor:
        """From what `Trainee` gives, and the labels `[B]` with the boxes `[B, 2, N, 4]` in fractions of the map."""
        (logits, maps), (labels, boxes) = output, target
        loss = self.classes(logits, labels)
        if maps is None:
            return loss
        scores = maps.flatten(2)
        blobs = _blobs(boxes, *maps.shape[2:]).flatten(2) * (scores > AIR / 2)
        has_box = blobs.amax(dim=2) > _EDGE_OF_BOX
        grade = (labels / (logits.shape[1] - 1)).unsqueeze(1).expand_as(has_box)
        from_label = functional.binary_cross_entropy_with_logits(scores.logsumexp(dim=2), grade, reduction="none")
        return loss + torch.where(has_box, _box_loss(scores, blobs), LABEL_WEIGHT * from_label).mean()


def _blobs(boxes: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """`[B, 2, rows, columns]`: 1 in the middle of a box, falling to exp(-2) at its edges. A lesion is round."""
    xmin, ymin, xmax, ymax = boxes[..., None, None].unbind(3)
    y = (torch.arange(rows, device=boxes.device).unsqueeze(1) + 0.5) / rows
    x = (torch.arange(columns, device=boxes.device) + 0.5) / columns
    across = (2 * x - xmin - xmax) / (xmax - xmin).clamp(min=1.5 / columns)
    down = (2 * y - ymin - ymax) / (ymax - ymin).clamp(min=1.5 / rows)
    return ((-2 * (across.square() + down.square())).clamp(min=-30).exp() * (xmax > xmin)).amax(dim=2)


def _box_loss(scores: torch.Tensor, blobs: torch.Tensor) -> torch.Tensor:
    looks = scores.log_softmax(dim=2)
    cover = -(looks * blobs).sum(dim=2) / blobs.sum(dim=2).clamp(min=1e-6)
    hit = -(looks + (blobs + 1e-6).log()).logsumexp(dim=2)
    # A softmax has no scale of its own. These two terms give the scores the same meaning in every image.
    inside = scores.masked_fill(blobs < _EDGE_OF_BOX, AIR).logsumexp(dim=2).clamp(min=-30)
    elsewhere = scores.masked_fill(blobs > _FAR_FROM_BOX, AIR).logsumexp(dim=2)
    return (cover + hit) / 2 + SCALE_WEIGHT * (functional.softplus(-inside) + functional.softplus(elsewhere))
