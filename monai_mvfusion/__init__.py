"""Classify a breast from its CC and MLO mammograms with MONAI. Research software, not a medical device."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from monai_mvfusion.imaging import read_mammogram
    from monai_mvfusion.networks import MultiViewFusionNet
    from monai_mvfusion.runs.model import load_network, load_transform
    from monai_mvfusion.transforms import LoadViewPaird, MammogramReader

__version__ = "0.3.0"
__all__ = ["LoadViewPaird", "MammogramReader", "MultiViewFusionNet", "load_network", "load_transform", "read_mammogram"]

_HOMES = {
    "LoadViewPaird": "transforms",
    "MammogramReader": "transforms",
    "MultiViewFusionNet": "networks",
    "load_network": "runs.model",
    "load_transform": "runs.model",
    "read_mammogram": "imaging",
}


def __getattr__(name: str) -> Any:
    # Importing MONAI takes seconds, which `mvfusion --help` and `mvfusion index` should not pay.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
