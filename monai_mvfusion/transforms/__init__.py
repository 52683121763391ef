"""MONAI transforms and a reader over `monai_mvfusion.imaging`."""

from monai_mvfusion.transforms.breast import CropBreast, CropBreastd, OrientBreast, OrientBreastd
from monai_mvfusion.transforms.pair import LoadViewPaird
from monai_mvfusion.transforms.reader import MammogramReader

__all__ = ["CropBreast", "CropBreastd", "LoadViewPaird", "MammogramReader", "OrientBreast", "OrientBreastd"]
