"""The one road from a file to what the network sees."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Literal

import cv2
import numpy as np

from monai_mvfusion.errors import ImageError, InputError
from monai_mvfusion.files import StrPath
from monai_mvfusion.imaging.header import MAX_PIXELS, Side
from monai_mvfusion.imaging.layout import UPSIDE_DOWN_CC, Layout, find_layout
from monai_mvfusion.imaging.placement import Placement
from monai_mvfusion.imaging.read import Mammogram, read_mammogram
from monai_mvfusion.imaging.sampling import look_up, resize

# The version renews the cache and applies to every model, so raise it only for a change that corrects wrong input.
# Any other change is a new setting, such as another Crop, which a model stores and keeps. The golden tests guard this.
PREPROCESSING_VERSION = 2

Crop = bool | Literal["tight"]
RECIPE_CROP: Crop = "tight"  # what new models are trained with
DEFAULT_IMAGE_SIZE = (1024, 512)
RECIPE_SIZE = (672, 336)  # train.json's, which the audit prepares while it has an image decoded
WHITE = 65535


@dataclass(frozen=True, eq=False)
class PreparedView:
    """One view with its chest wall on the left, as uint16 `levels`, and where it came from."""

    levels: np.ndarray = field(repr=False)
    placement: Placement
    chest_wall: Side
    """The edge of the upright image at which the chest wall lay. A left breast normally has "L"."""
    doubts: tuple[str, ...]
    """What was corrected in the image, or is still in doubt."""

    @property
    def pixels(self) -> np.ndarray:
        return to_unit_range(self.levels)


def to_unit_range(levels: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """uint16 levels as float32 in 0..1."""
    return np.divide(levels, np.float32(WHITE), out=out, dtype=np.float32)


def check_image_size(image_size: Sequence[int]) -> tuple[int, int]:
    lengths = list(image_size) if isinstance(image_size, Sequence | np.ndarray) else []
    if len(lengths) != 2 or not all(isinstance(length, Integral) and length > 0 for length in lengths):
        raise InputError(f"image_size must be two positive whole numbers, height and width; got {image_size!r}")
    if lengths[0] * lengths[1] > MAX_PIXELS:
        raise InputError(f"image_size {image_size!r} is above the limit of {MAX_PIXELS // 10**6} megapixels")
    return int(lengths[0]), int(lengths[1])


def check_crop(crop: object) -> Crop:
    if crop == "tight":
        return "tight"
    if crop not in (True, False):
        raise InputError(f"crop must be tight, True or False; got {crop!r}")
    return bool(crop)


def layout_of(image: Mammogram, *, tight: bool = False) -> Layout:
    """The layout, with all doubts about the image. Raises ImageError if it shows no breast that can be scored."""
    turns = image.header.quarter_turns
    layout = find_layout(image.stored, table=image.table, quarter_turns=turns, tight=tight)
    if layout.refusal:
        raise ImageError(image.header.path, layout.refusal)
    doubts = (*image.header.doubts, *image.doubts, *layout.doubts)
    # A CC turned half round looks just like the other breast's, so turning it back could hide a wrong side.
    return replace(layout, doubts=(*doubts, UPSIDE_DOWN_CC) if (image.view, turns) == ("CC", 2) else doubts)


def prepare_view(source: StrPath | Mammogram, image_size: Sequence[int], *, crop: Crop = True) -> PreparedView:
    """Stand the image upright with its chest wall on the left, and stretch it to `image_size` (height, width).

    With `crop`, only the box around the breast is kept, and all in it that is not breast turns black. "tight" also cuts
    off film borders that touch the breast. Raises ImageError for a file that is unreadable or shows no breast.
    """
    size, crop = check_image_size(image_size), check_crop(crop)
    image = source if isinstance(source, Mammogram) else read_mammogram(source)
    layout = layout_of(image, tight=crop == "tight")
    placement = layout.breast if crop else layout.whole
    table = np.rint(image.table * WHITE).astype(np.uint16)
    levels = resize(look_up(table, placement.cut(image.stored)), size)
    if crop and layout.mask is not None:
        levels = cv2.multiply(levels, resize(layout.mask * np.uint16(WHITE), size), scale=1 / WHITE)
    return PreparedView(levels, placement, layout.chest_wall, layout.doubts)
