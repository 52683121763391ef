"""Augmentation of a whole batch, on the device that trains on it."""

import math

import torch
from monai.engines import PrepareBatch, default_prepare_batch
from torch.nn import functional

ROTATION = math.radians(10)
ZOOM = 0.15
SHIFT = 0.1  # of half the image
GAMMA = 0.35  # on a log scale: 0.7 to 1.4, about the spread between makers' look-up tables
GAIN = 0.15


class AugmentBatch(PrepareBatch):
    """Move a batch to the device, then vary its geometry and tones, and now and then drop a view.

    Both views of a breast get the same changes, so that a finding stays at the same depth in both.

    Args:
        view_dropout: the share of breasts that lose one view, which teaches the network to score one view alone.
    """

    def __init__(self, *, augment: bool, view_dropout: float) -> None:
        self.augment, self.view_dropout = augment, view_dropout

    def __call__(  # type: ignore[override]
        self, batchdata: dict, device: torch.device | None = None, non_blocking: bool = False
    ) -> tuple[torch.Tensor, torch.Tensor]:
        image, label = default_prepare_batch(batchdata, device, non_blocking)
        if self.augment:
            image = _retone(_warp(image))
        if self.view_dropout:
            image = _drop_views(image, self.view_dropout)
        return image, label  # type: ignore[return-value]


def _spread(image: torch.Tensor, limit: float) -> torch.Tensor:
    """One value between -limit and limit for each breast."""
    return (2 * torch.rand(len(image), 1, 1, device=image.device) - 1) * limit


def _warp(image: torch.Tensor) -> torch.Tensor:
    height, width = image.shape[2:]
    y = ((2 * torch.arange(height, device=image.device) + 1) / height - 1)[:, None]
    x = (2 * torch.arange(width, device=image.device) + 1) / width - 1
    angle, zoom = _spread(image, ROTATION), _spread(image, ZOOM).exp()
    cos, sin = zoom * angle.cos(), zoom * angle.sin()
    # Upside down is allowed. Mirroring is not: the chest wall is always on the left.
    y = y * torch.where(_spread(image, 1) < 0, -1, 1)
    source_x = (cos * x + _spread(image, SHIFT)) - sin * y * (height / width)
    source_y = (cos * y + _spread(image, SHIFT)) + sin * x * (width / height)
    # Stacking planes and permuting is several times faster on a CPU than `affine_grid`.
    grid = torch.stack([source_x, source_y], dim=1).permute(0, 2, 3, 1)
    return functional.grid_sample(image, grid, align_corners=False)


def _retone(image: torch.Tensor) -> torch.Tensor:
    gamma, gain = _spread(image, GAMMA).exp(), _spread(image, GAIN).exp()
    # Black stays black: the background is blanked in every image, and a black channel is a missing view.
    return image.pow_(gamma[:, None]).mul_(gain[:, None]).clamp_(max=1)


def _drop_views(image: torch.Tensor, share: float) -> torch.Tensor:
    draw = torch.rand(len(image), device=image.device)
    dropped = torch.stack([draw < share / 2, (share / 2 <= draw) & (draw < share)], dim=1)
    has_both = (image.amax(dim=(2, 3)) > 0).all(dim=1, keepdim=True)
    return image * ~(dropped & has_both)[:, :, None, None]
