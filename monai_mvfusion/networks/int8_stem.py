"""A ResNet's stem in the shape that int8 kernels run fast."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from monai_mvfusion.networks.ensemble import AnyNetwork, backbone_stages
from monai_mvfusion.networks.rewriting import rewritten


def with_int8_stem(network: AnyNetwork) -> AnyNetwork:
    """A copy that computes the same. Any stem but a ResNet's stays as it is."""
    return rewritten(network, _reshape_stems)


def _reshape_stems(network: AnyNetwork) -> None:
    for name, place in backbone_stages(network):
        if name == "stem":
            _reshape_stem(network, place)


def _reshape_stem(network: AnyNetwork, place: str) -> None:
    stem: dict[str, Any] = dict(network.get_submodule(place).named_children())
    if list(stem) != ["conv", "norm", "pool", "act"]:
        return
    conv = stem["conv"]
    if type(conv) is nn.Conv2d and (conv.kernel_size, conv.stride, conv.padding) == ((7, 7), (2, 2), (3, 3)):
        # The ReLU comes before the pooling, where a quantiser can absorb it.
        reshaped = nn.Sequential(_Unshuffled(conv), stem["norm"], stem["act"], stem["pool"])
        network.set_submodule(place, reshaped.eval())


class _Unshuffled(nn.Module):
    """A 7 x 7 convolution of stride 2, as a 4 x 4 one over 2 x 2 pixel blocks: the kernels want channels in fours."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight = nn.Parameter(functional.pixel_unshuffle(functional.pad(conv.weight.detach(), (1, 0, 1, 0)), 2))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        height, width = (int(length) for length in image.shape[2:])
        padded = functional.pad(image, (4, 2 + width % 2, 4, 2 + height % 2))
        return functional.conv2d(functional.pixel_unshuffle(padded, 2), self.weight)
