"""MONAI's ResNets as a row of named stages that can be cut anywhere."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

from monai.networks import nets
from torch import nn

from monai_mvfusion.files import StrPath
from monai_mvfusion.networks.pretrained import load_imagenet_weights


@dataclass(frozen=True)
class Backbone:
    build: Callable[..., nets.ResNet]
    hub_name: str
    widths: tuple[int, ...]  # channels after the stem and after each of the four layers


BACKBONES = {
    "resnet18": Backbone(nets.resnet18, "timm/resnet18.tv_in1k", (64, 64, 128, 256, 512)),
    "resnet34": Backbone(nets.resnet34, "timm/resnet34.tv_in1k", (64, 64, 128, 256, 512)),
    "resnet50": Backbone(nets.resnet50, "timm/resnet50.a1_in1k", (64, 256, 512, 1024, 2048)),
}


def build_resnet(backbone: Backbone, pretrained: bool | StrPath) -> nets.ResNet:
    """The whole three-channel ResNet, without its classifier."""
    # MONAI's default stem stride of 1 would accept ImageNet weights too, and compute something else.
    resnet = backbone.build(
        spatial_dims=2, n_input_channels=3, conv1_t_stride=2, bias_downsample=False, feed_forward=False
    )
    if pretrained:
        load_imagenet_weights(resnet, backbone.hub_name, None if pretrained is True else pretrained)
    return resnet


def split_into_stages(resnet: nets.ResNet, *, gray: bool) -> list[tuple[str, nn.Module]]:
    """The stem and the four layers. A `gray` stem takes one channel and computes what three equal ones would."""
    conv = resnet.conv1
    if gray:
        conv.weight = nn.Parameter(conv.weight.detach().sum(dim=1, keepdim=True))
        conv.in_channels = 1
    # Max-pooling commutes with the ReLU, and leaves it a quarter of the values.
    stem = nn.Sequential(OrderedDict(conv=conv, norm=resnet.bn1, pool=resnet.maxpool, act=resnet.act))
    return [("stem", stem), *((name, layer) for name, layer in resnet.named_children() if name.startswith("layer"))]
