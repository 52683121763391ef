"""A trained network made fast, and breasts scored with it."""

from monai_mvfusion.inference.features import LoadFeaturesd

__all__ = ["LoadFeaturesd"]
