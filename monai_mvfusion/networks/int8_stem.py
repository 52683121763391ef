"""The same stem in the shape that int8 kernels run fast."""

from copy import deepcopy
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from monai_mvfusion.networks.multi_view import MultiViewFusionNet


def with_int8_stem(network: MultiViewFusionNet) -> MultiViewFusionNet:
    """A copy that computes the same. Its ReLU comes before the pooling, where a quantiser can absorb it."""
    network = deepcopy(network)
    stem: Any = network.get_submodule(network.stages["stem"])
    network.set_submodule(network.stages["stem"], nn.Sequential(_Unshuffled(stem.conv), stem.norm, stem.act, stem.pool))
    return network.eval()


class _Unshuffled(nn.Module):
    """A 7 x 7 convolution of stride 2, as a 4 x 4 one over 2 x 2 pixel blocks: the kernels want channels in fours."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight = nn.Parameter(functional.pixel_unshuffle(functional.pad(conv.weight.detach(), (1, 0, 1, 0)), 2))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        height, width = (int(length) for length in image.shape[2:])
        padded = functional.pad(image, (4, 2 + width % 2, 4, 2 + height % 2))
        return functional.conv2d(functional.pixel_unshuffle(padded, 2), self.weight)
