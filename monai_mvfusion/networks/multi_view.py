"""The network of Truong et al., arXiv 2309.02197: a backbone cut in two around a fusion block."""

from collections import OrderedDict
from typing import Any, Self

import torch
from torch import nn
from torch.nn import functional

from monai_mvfusion.errors import InputError, check_choice
from monai_mvfusion.files import StrPath
from monai_mvfusion.networks import contrast
from monai_mvfusion.networks.backbones import NoRandomWeights, build_backbone
from monai_mvfusion.networks.backbones.stages import FUSION_POINTS
from monai_mvfusion.networks.backbones.transformer import Patches, tissue_of
from monai_mvfusion.networks.finder import VECTOR_WIDTH, LesionFinder
from monai_mvfusion.networks.fusion import AGGREGATIONS, SKIPS, FusionBlock
from monai_mvfusion.networks.pooling import FIXED_POOLINGS, POOLINGS, Float32Linear
from monai_mvfusion.networks.signature import sign


class MultiViewFusionNet(nn.Module):
    """Classify a breast from `[B, 2, H, W]` in 0..1, channel 0 CC and channel 1 MLO, to logits `[B, num_classes]`.

    `coarse` runs on both views with shared weights, `fusion` merges them, and `fine` and `classifier` run once.
    A channel of zeros is a missing view: the other view takes its place.

    Args:
        backbone: the name of a timm model, such as `resnet18` or `vit_small_patch14_dinov2.lvd142m`.
        pretrained: True for the backbone's weights from the hub, or the path of a file that holds them.
        blocks: run only the backbone's first so many blocks. The fusion points are spread over those.
        skip_air: a ViT leaves out the patches that are wholly black, and gives zeros for them. This has no effect on
            a convolutional backbone.
        equalise: give every view the same local contrast first.
        pooling: `finder` is the learned `LesionFinder`, which needs the fusion point `post`.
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
        blocks: int | None = None,
        skip_air: bool = False,
        equalise: bool = False,
    ) -> None:
        super().__init__()
        check_choice("fusion_point", fusion_point, FUSION_POINTS)
        check_choice("aggregation", aggregation, AGGREGATIONS)
        check_choice("skip", skip, SKIPS)
        check_choice("examined_view", examined_view, ("CC", "MLO"))
        check_choice("pooling", pooling, POOLINGS)
        if skip_gain <= 0:
            raise InputError(f"skip_gain must be above 0, or the fusion block never learns; got {skip_gain}.")
        if pooling == "finder" and fusion_point != "post":
            raise InputError(
                f"The finder pools each view on its own, so it needs the fusion point post, not {fusion_point}. "
                "Choose that, or another pooling."
            )
        if num_classes < 2:
            raise InputError(f"num_classes must be at least 2; got {num_classes}.")

        parts = build_backbone(backbone, fusion_point, blocks=blocks, skip_air=skip_air, pretrained=pretrained)
        width = (parts.fine or parts.coarse)[-1].width
        self.mean, self.deviation = parts.colours.gray_mean, parts.colours.gray_deviation
        self.skips_air, self.equalises = parts.skips_air, equalise
        self.coarse = nn.Sequential(OrderedDict((stage.name, stage.module) for stage in parts.coarse))
        self.finder = None
        self.view_pool: nn.Module = nn.Identity()
        if pooling == "finder":
            self.finder, width = LesionFinder(width, dropout=dropout), VECTOR_WIDTH
        elif fusion_point == "post":
            self.view_pool = FIXED_POOLINGS[pooling]()
        self.fusion = FusionBlock(
            width if fusion_point == "post" else parts.coarse[-1].width,
            aggregation=aggregation,
            skip=skip,
            examined_view=examined_view,
            skip_gain=skip_gain,
        )
        self.fine = nn.Sequential(OrderedDict((stage.name, stage.module) for stage in parts.fine))
        if fusion_point != "post":
            self.fine.add_module("pool", FIXED_POOLINGS[pooling]())
        self.dropout = nn.Dropout(dropout)
        self.classifier = Float32Linear(width, num_classes)
        nn.init.normal_(self.classifier.weight, std=0.01 if self.finder is None else width**-0.5)
        nn.init.zeros_(self.classifier.bias)
        # Where the backbone's stem and layers are, in the order in which they run.
        self.stages = {
            stage.name: f"{half}.{stage.name}"
            for half, stages in (("coarse", parts.coarse), ("fine", parts.fine))
            for stage in stages
            if stage.name != "rgb"
        }
        sign(
            self,
            backbone=backbone,
            blocks=blocks,
            skip_air=self.skips_air,
            equalise=equalise,
            fusion_point=fusion_point,
            aggregation=aggregation,
            skip=skip,
            examined_view=examined_view,
            pooling=pooling,
        )

    @classmethod
    def blank(cls, **arguments: Any) -> Self:
        """The network with zeros for weights: quick to build, and of use only once a state dict is loaded."""
        with NoRandomWeights():
            return cls(**arguments)

    def forward(self, image: torch.Tensor, summary: torch.Tensor | None = None) -> torch.Tensor:
        return self.examine(image, summary)[0]

    def examine(
        self, image: torch.Tensor, summary: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The logits, and the finder's score maps `[B, 2, h, w]` if the network has a finder.

        Args:
            image: `[B, 2, H, W]`, or the Coarse maps `[B, 2, C, h, w]` that were computed from it earlier.
            summary: `summarise` of those maps, `[B, 2, 4, C]`, if that too is at hand.
        """
        features = image.float() if image.dim() == 5 else self.encode_pairs(image)
        views = features.permute(0, 1, 3, 4, 2).flatten(0, 1).permute(0, 3, 1, 2)
        if self.finder is None:
            return self._fuse_and_classify(self.view_pool(views)), None
        vectors, scores = self.finder(views, None if summary is None else summary.flatten(0, 1))
        return self._fuse_and_classify(vectors), scores.unflatten(0, (-1, 2))

    def encode_pairs(self, image: torch.Tensor) -> torch.Tensor:
        """`[B, 2, H, W]` to the Coarse maps `[B, 2, C, h, w]`. A missing view gets those of the other."""
        if not torch.jit.is_tracing() and (image.dim() != 4 or image.shape[1] != 2):
            raise ValueError(f"Expected a [batch, 2, height, width] tensor of CC and MLO, got {list(image.shape)}.")
        present = image.abs().amax(dim=(2, 3), keepdim=True) > 0
        views = torch.where(present, image, image.flip(1)).flatten(0, 1).unsqueeze(1)
        # In training both copies of a lone view count towards batch norm, and a trace keeps only one branch.
        if self.training or torch.jit.is_tracing() or bool(present.all()):
            features = self.encode(views).permute(0, 2, 3, 1)
        else:
            has_both = present.flatten(1).all(dim=1)
            distinct = torch.stack([torch.ones_like(has_both), has_both], dim=1).flatten()
            features = self.encode(views[distinct]).permute(0, 2, 3, 1)[distinct.cumsum(0) - 1]
        return features.unflatten(0, (-1, 2)).permute(0, 1, 4, 2, 3)

    def encode(self, views: torch.Tensor) -> torch.Tensor:
        """Single views `[N, 1, H, W]` in 0..1 to their Coarse maps `[N, C, h, w]`, before any pooling."""
        toned = contrast.equalise(views) if self.equalises else views
        standardised = (toned.flatten(0, 1) - self.mean) / self.deviation
        # Reshaping in channels-last order keeps that layout in both passes; mixed layouts slow batch norm tenfold.
        features = self.coarse(standardised.unsqueeze(3).permute(0, 3, 1, 2))
        if self.finder is None or self.skips_air:
            return features
        return features * _tissue_cells(views, int(features.shape[2]), int(features.shape[3]))

    def classify(self, features: torch.Tensor) -> torch.Tensor:
        """The Coarse maps of CC and MLO, `[B, 2, C, h, w]`, to logits. For a missing view, give the other one twice."""
        return self.examine(features, None)[0]

    def map_extent(self, image_size: tuple[int, int]) -> tuple[int, int]:
        """The height and width in pixels that a map covers: a ViT's last patches can reach past the image."""
        padding = next((part for part in self.modules() if isinstance(part, Patches)), nn.Identity())
        return padding(torch.empty(1, 1, *image_size)).shape[2:]

    def _fuse_and_classify(self, views: torch.Tensor) -> torch.Tensor:
        cc, mlo = views.permute(0, 2, 3, 1).unflatten(0, (-1, 2)).unbind(1)
        cc, mlo = cc.permute(0, 3, 1, 2), mlo.permute(0, 3, 1, 2)
        fused = self.fusion(cc, mlo)
        if self.skips_air:
            fused = fused * (tissue_of(cc) | tissue_of(mlo))
        return self.classifier(self.dropout(self.fine(fused).flatten(1)))


def _tissue_cells(views: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """1 for each cell of a map that is not wholly black in the image, and 0 for air, where the finder never looks."""
    cell = [-(-int(views.shape[2]) // rows), -(-int(views.shape[3]) // columns)]
    brightest = functional.max_pool2d(views, cell, ceil_mode=True)
    return (functional.interpolate(brightest, [rows, columns], mode="nearest") > 0).float()
