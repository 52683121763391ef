"""Augmentation of a whole batch, on the device that trains on it."""

import math
from typing import Any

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

    Both views of a breast get the same changes, so that a finding stays at the same depth in both. Cached features
    cannot be turned or retoned, so their only augmentation is to be upside down half of the time.

    Args:
        view_dropout: the share of breasts that lose one view, which teaches the network to score one view alone.
        image_size, map_extent: with these the target is the labels and the lesion boxes, which follow every change
            and end as fractions of the network's map.
    """

    def __init__(
        self,
        *,
        augment: bool,
        view_dropout: float,
        image_size: tuple[int, int] | None = None,
        map_extent: tuple[int, int] | None = None,
    ) -> None:
        self.augment, self.view_dropout = augment, view_dropout
        self._to_map = None
        if image_size and map_extent:
            self._to_map = (torch.tensor(image_size) / torch.tensor(map_extent)).flip(0).repeat(2)

    def __call__(self, batchdata: dict, device: Any = None, non_blocking: bool = False, **_: Any) -> Any:
        image, label = default_prepare_batch(batchdata, device, non_blocking)
        boxes = _boxes(batchdata).to(image.device)
        to_map = 1 if self._to_map is None else self._to_map.to(image.device)
        extras = {}
        if "summary" in batchdata:
            # As in `LoadFeaturesd`, where a missing view has the other's features.
            present = torch.tensor([[bool(path) for path in batchdata[view]] for view in ("CC", "MLO")]).T
            shown = self._views_shown(present.to(image.device))
            image, boxes = _shown_features(image, _take(boxes, shown) * to_map, shown, flip=self.augment)
            extras["summary"] = _take(batchdata["summary"].to(image.device), shown)
        else:
            if self.augment:
                image, boxes = _warp(image, boxes)
                image = _retone(image)
            shown = self._views_shown(image.amax(dim=(2, 3)) > 0)
            image = image * (shown == torch.arange(2, device=image.device))[:, :, None, None]
            boxes = _take(boxes, shown) * to_map
        target = label if self._to_map is None else (label, boxes)
        return (image, target, (), extras) if extras else (image, target)

    def _views_shown(self, present: torch.Tensor) -> torch.Tensor:
        """`[B, 2]`: which view each channel shows the network. A view that is missing or dropped shows the other."""
        if share := self.view_dropout:
            draw = torch.rand(len(present), device=present.device)
            dropped = torch.stack([draw < share / 2, (share / 2 <= draw) & (draw < share)], dim=1)
            present = present & ~(dropped & present.all(dim=1, keepdim=True))
        own = torch.arange(2, device=present.device)
        return torch.where(present, own, 1 - own)


def _boxes(batch: dict) -> torch.Tensor:
    """`[B, 2, N, 4]`, with no more rows of zeros than the fullest view needs."""
    boxes = batch.get("lesions")
    if not torch.is_tensor(boxes):
        return torch.zeros(len(batch["image"]), 2, 1, 4)
    return boxes[:, :, : max(int((boxes[..., 2] > 0).sum(dim=2).max()), 1)]


def _take(values: torch.Tensor, shown: torch.Tensor) -> torch.Tensor:
    return values[torch.arange(len(values), device=values.device).unsqueeze(1), shown]


def _shown_features(
    features: torch.Tensor, boxes: torch.Tensor, shown: torch.Tensor, *, flip: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    count, _, channels, height, width = features.shape
    rows = torch.arange(height, device=features.device)
    if flip:
        flipped = _spread(features, 1) < 0
        rows = torch.where(flipped, rows.flip(0), rows)
        xmin, ymin, xmax, ymax = boxes.unbind(3)
        boxes = torch.where(flipped.unsqueeze(3), torch.stack([xmin, 1 - ymax, xmax, 1 - ymin], dim=3), boxes)
    # One pass over the features, which are most of the work of a frozen epoch.
    views = 2 * torch.arange(count, device=features.device).unsqueeze(1) + shown
    every_row = features.permute(0, 1, 3, 4, 2).reshape(-1, width * channels)
    chosen = every_row.index_select(0, (views.unsqueeze(2) * height + rows).flatten())
    return chosen.view(count, 2, height, width, channels).permute(0, 1, 4, 2, 3), boxes


def _spread(image: torch.Tensor, limit: float) -> torch.Tensor:
    """One value between -limit and limit for each breast."""
    return (2 * torch.rand(len(image), 1, 1, device=image.device) - 1) * limit


def _warp(image: torch.Tensor, boxes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    height, width = image.shape[2:]
    y = ((2 * torch.arange(height, device=image.device) + 1) / height - 1)[:, None]
    x = (2 * torch.arange(width, device=image.device) + 1) / width - 1
    angle, zoom = _spread(image, ROTATION), _spread(image, ZOOM).exp()
    cos, sin, tall = zoom * angle.cos(), zoom * angle.sin(), height / width
    # Upside down is allowed. Mirroring is not: the chest wall is always on the left.
    flip = torch.where(_spread(image, 1) < 0, -1, 1)
    shift_x, shift_y = _spread(image, SHIFT), _spread(image, SHIFT)
    source_x = (cos * x + shift_x) - sin * (y * flip) * tall
    source_y = (cos * (y * flip) + shift_y) + sin * x / tall
    # Stacking planes and permuting is several times faster on a CPU than `affine_grid`.
    grid = torch.stack([source_x, source_y], dim=1).permute(0, 2, 3, 1)

    # A box's centre goes the other way. A lesion is round, so turning it leaves the box's shape as it is.
    from_x, from_y = boxes[..., 0] + boxes[..., 2] - 1 - shift_x, boxes[..., 1] + boxes[..., 3] - 1 - shift_y
    centre = torch.stack([cos * from_x + sin * from_y * tall, flip * (cos * from_y - sin * from_x / tall)], dim=3)
    centre = (centre / zoom.unsqueeze(3).square() + 1) / 2
    half = (boxes[..., 2:] - boxes[..., :2]) / 2 / zoom.unsqueeze(3)
    moved = torch.cat([centre - half, centre + half], dim=3)
    return functional.grid_sample(image, grid, align_corners=False), moved


def _retone(image: torch.Tensor) -> torch.Tensor:
    gamma, gain = _spread(image, GAMMA).exp(), _spread(image, GAIN).exp()
    # Black stays black: the background is blanked in every image, and a black channel is a missing view.
    return image.pow_(gamma[:, None]).mul_(gain[:, None]).clamp_(max=1)
