"""Feed a gray image to a backbone that was trained on colour."""

from dataclasses import dataclass
from statistics import mean

import torch
from torch import nn


@dataclass(frozen=True)
class Colours:
    """The mean and deviation of red, green and blue that a backbone's weights expect.

    A gray image is standardised once, by the average of each. Every colour is then `gain * gray + offset`.
    """

    means: tuple[float, ...]
    deviations: tuple[float, ...]

    @property
    def gray_mean(self) -> float:
        return float(mean(self.means))

    @property
    def gray_deviation(self) -> float:
        return float(mean(self.deviations))

    @property
    def gains(self) -> list[float]:
        return [self.gray_deviation / deviation for deviation in self.deviations]

    @property
    def offsets(self) -> list[float]:
        return [(self.gray_mean - own) / deviation for own, deviation in zip(self.means, self.deviations, strict=True)]

    def can_fold_into(self, conv: nn.Module) -> bool:
        """Whether one channel gives exactly the same. An offset cannot become a bias where the image is padded."""
        return type(conv) is nn.Conv2d and conv.groups == 1 and (conv.padding == (0, 0) or not any(self.offsets))

    def fold_into(self, conv: nn.Conv2d) -> None:
        """Make a convolution of the three colours take the gray image."""
        weight = conv.weight.detach()
        if any(self.offsets):
            shift = (weight * _by_channel(self.offsets)).sum(dim=(1, 2, 3))
            conv.bias = nn.Parameter(shift if conv.bias is None else shift + conv.bias.detach())
        conv.weight = nn.Parameter((weight * _by_channel(self.gains)).sum(dim=1, keepdim=True))
        conv.in_channels = 1

    def spread(self, weight: torch.Tensor) -> torch.Tensor:
        """A one-channel convolution's weights as those that compute the same from the three colours."""
        return weight / (3 * _by_channel(self.gains))


class GrayToRgb(nn.Module):
    def __init__(self, colours: Colours) -> None:
        super().__init__()
        self.gains, self.offsets = colours.gains, colours.offsets

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return torch.cat([image * self.gains[channel] + self.offsets[channel] for channel in range(3)], dim=1)


def _by_channel(values: list[float]) -> torch.Tensor:
    return torch.tensor(values).view(1, -1, 1, 1)
