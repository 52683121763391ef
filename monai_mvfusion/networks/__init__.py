"""The two-view network: timm backbones cut into stages, the fusion block, pooling and pretrained weights."""

from monai_mvfusion.networks.backbones.stages import FUSION_POINTS
from monai_mvfusion.networks.ensemble import AnyNetwork, FoldEnsemble
from monai_mvfusion.networks.fusion import AGGREGATIONS, SKIPS, FusionBlock
from monai_mvfusion.networks.multi_view import MultiViewFusionNet
from monai_mvfusion.networks.pooling import POOLINGS

__all__ = [
    "AGGREGATIONS",
    "FUSION_POINTS",
    "POOLINGS",
    "SKIPS",
    "AnyNetwork",
    "FoldEnsemble",
    "FusionBlock",
    "MultiViewFusionNet",
]
