"""One file -> header facts and pixels: codecs, grayscale, orientation, breast crop and the cache of prepared views."""

from monai_mvfusion.imaging.cache.views import ImageFacts, ViewCache
from monai_mvfusion.imaging.header import MAX_FILE_BYTES, MAX_PIXELS, Header, Person
from monai_mvfusion.imaging.layout import Layout, find_layout
from monai_mvfusion.imaging.placement import Placement
from monai_mvfusion.imaging.prepare import (
    DEFAULT_IMAGE_SIZE,
    PREPROCESSING_VERSION,
    RECIPE_CROP,
    Crop,
    PreparedView,
    check_crop,
    check_image_size,
    prepare_view,
    to_unit_range,
)
from monai_mvfusion.imaging.read import Mammogram, read_header, read_mammogram

__all__ = [
    "DEFAULT_IMAGE_SIZE",
    "MAX_FILE_BYTES",
    "MAX_PIXELS",
    "PREPROCESSING_VERSION",
    "RECIPE_CROP",
    "Crop",
    "Header",
    "ImageFacts",
    "Layout",
    "Mammogram",
    "Person",
    "Placement",
    "PreparedView",
    "ViewCache",
    "check_crop",
    "check_image_size",
    "find_layout",
    "prepare_view",
    "read_header",
    "read_mammogram",
    "to_unit_range",
]
