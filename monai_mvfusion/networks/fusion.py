"""The block that merges the two views' Coarse features."""

import torch
from torch import nn


class Aggregation(nn.Module):
    widening = 1  # the result's channels, in those of one view


class AverageViews(Aggregation):
    def forward(self, cc: torch.Tensor, mlo: torch.Tensor) -> torch.Tensor:
        return (cc + mlo) / 2


class ConcatViews(Aggregation):
    widening = 2

    def forward(self, cc: torch.Tensor, mlo: torch.Tensor) -> torch.Tensor:
        return torch.cat([cc, mlo], dim=1)


AGGREGATIONS: dict[str, type[Aggregation]] = {"average": AverageViews, "concat": ConcatViews}
# Whether the examined view, then the auxiliary one, is added after the ReLU.
SKIPS = {"none": (False, False), "examined": (True, False), "auxiliary": (False, True), "both": (True, True)}


class FusionBlock(nn.Module):
    """Aggregate, then a 1x1 convolution back to one view's width, batch norm and ReLU, then the skips.

    Args:
        skip_gain: the batch norm's first gain when there is a skip. A small one lets pretrained features pass almost
            unchanged at the start, but the network is then slow to learn from the view that has no skip. It must not be
            zero, where the ReLU has no gradient.
    """

    def __init__(self, channels: int, *, aggregation: str, skip: str, examined_view: str, skip_gain: float) -> None:
        super().__init__()
        self.aggregate = AGGREGATIONS[aggregation]()
        self.conv = nn.Conv2d(channels * self.aggregate.widening, channels, kernel_size=1, bias=False)
        self.norm = nn.BatchNorm2d(channels)
        self.skips_cc, self.skips_mlo = SKIPS[skip] if examined_view == "CC" else SKIPS[skip][::-1]
        if self.skips_cc or self.skips_mlo:
            nn.init.constant_(self.norm.weight, skip_gain)

    def forward(self, cc: torch.Tensor, mlo: torch.Tensor) -> torch.Tensor:
        fused = self.norm(self.conv(self.aggregate(cc, mlo))).relu()
        if self.skips_cc:
            fused = fused + cc
        if self.skips_mlo:
            fused = fused + mlo
        return fused
