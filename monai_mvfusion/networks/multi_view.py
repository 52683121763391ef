"""The network of Truong et al., arXiv 2309.02197: a ResNet cut in two around a fusion block."""

from collections import OrderedDict

import torch
from torch import nn

from monai_mvfusion.errors import InputError, check_choice
from monai_mvfusion.files import StrPath
from monai_mvfusion.networks.backbones import BACKBONES, build_resnet, split_into_stages
from monai_mvfusion.networks.fusion import AGGREGATIONS, SKIPS, FusionBlock
from monai_mvfusion.networks.pooling import POOLINGS, Float32Linear

# How many of stem, layer1-4 and pooling run on each view before the fusion block.
FUSION_POINTS = {"pre": 0, "early": 1, "middle": 3, "last": 5, "post": 6}


class GrayToRgb(nn.Module):
    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return image.repeat(1, 3, 1, 1)


class MultiViewFusionNet(nn.Module):
    """Classify a breast from `[B, 2, H, W]` in 0..1, channel 0 CC and channel 1 MLO, to logits `[B, num_classes]`.

    `coarse` runs on both views with shared weights, `fusion` merges them, and `fine` and `classifier` run once.
    A channel of zeros is a missing view: the other view takes its place.

    Args:
        pretrained: True for ImageNet weights from the hub, or the path of a file that holds them.
        skip_gain: see `FusionBlock`.

    Example:
        >>> net = MultiViewFusionNet(fusion_point="last", aggregation="average")
        >>> net(torch.rand(3, 2, 128, 64)).shape
        torch.Size([3, 2])
    """

    def __init__(
        self,
        backbone: str = "resnet18",
        fusion_point: str = "middle",
        aggregation: str = "concat",
        skip: str = "examined",
        examined_view: str = "MLO",
        num_classes: int = 2,
        pretrained: bool | StrPath = False,
        *,
        pooling: str = "average",
        dropout: float = 0.0,
        skip_gain: float = 0.1,
    ) -> None:
        super().__init__()
        check_choice("backbone", backbone, BACKBONES)
        check_choice("fusion_point", fusion_point, FUSION_POINTS)
        check_choice("aggregation", aggregation, AGGREGATIONS)
        check_choice("skip", skip, SKIPS)
        check_choice("examined_view", examined_view, ("CC", "MLO"))
        check_choice("pooling", pooling, POOLINGS)
        if skip_gain <= 0:
            raise InputError(f"skip_gain must be above 0, or the fusion block never learns; got {skip_gain}.")

        cut, widths = FUSION_POINTS[fusion_point], BACKBONES[backbone].widths
        layers = split_into_stages(build_resnet(BACKBONES[backbone], pretrained), gray=cut > 0)
        stages = [*layers, ("pool", POOLINGS[pooling]())]
        self.coarse = nn.Sequential(OrderedDict(stages[:cut] or [("rgb", GrayToRgb())]))
        self.fusion = FusionBlock(
            (3, *widths, widths[-1])[cut],
            aggregation=aggregation,
            skip=skip,
            examined_view=examined_view,
            skip_gain=skip_gain,
        )
        self.fine = nn.Sequential(OrderedDict(stages[cut:]))
        self.dropout = nn.Dropout(dropout)
        self.classifier = Float32Linear(widths[-1], num_classes)
        nn.init.normal_(self.classifier.weight, std=0.01)
        nn.init.zeros_(self.classifier.bias)
        self.stages = {name: f"{'coarse' if i < cut else 'fine'}.{name}" for i, (name, _) in enumerate(layers)}

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        if not torch.jit.is_tracing() and (image.dim() != 4 or image.shape[1] != 2):
            raise ValueError(f"Expected a [batch, 2, height, width] tensor of CC and MLO, got {list(image.shape)}.")
        present = image.abs().amax(dim=(2, 3), keepdim=True) > 0
        views = (torch.where(present, image, image.flip(1)) - 0.449) / 0.226  # ImageNet's mean and deviation
        # Reshaping in channels-last order keeps that layout in both passes; mixed layouts slow batch norm tenfold.
        features = self.coarse(views.flatten(0, 1).unsqueeze(3).permute(0, 3, 1, 2))
        cc, mlo = features.permute(0, 2, 3, 1).unflatten(0, (-1, 2)).unbind(1)
        fused = self.fusion(cc.permute(0, 3, 1, 2), mlo.permute(0, 3, 1, 2))
        return self.classifier(self.dropout(self.fine(fused).flatten(1)))
