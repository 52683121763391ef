"""The two-view network: backbone stages, the fusion block, pooling and ImageNet weights."""

from monai_mvfusion.networks.backbones import BACKBONES
from monai_mvfusion.networks.fusion import AGGREGATIONS, SKIPS, FusionBlock
from monai_mvfusion.networks.multi_view import FUSION_POINTS, MultiViewFusionNet
from monai_mvfusion.networks.pooling import POOLINGS

__all__ = ["AGGREGATIONS", "BACKBONES", "FUSION_POINTS", "POOLINGS", "SKIPS", "FusionBlock", "MultiViewFusionNet"]
