"""Tell a mammogram from its negative, by two signs that hold for any detector, film or window."""

import cv2
import numpy as np

from monai_mvfusion.imaging.anatomy.outline import find_tissue

_EDGE = 0.05  # of each side is left out, since film has white borders there
_SMALLEST_SIDE = 16
_SAME_LEVEL = 2  # of 255
_CLEAR, _UNCLEAR = -0.15, -0.05
_LEAST_AIR = 0.05  # of the image


def is_negative(sample: np.ndarray) -> bool | None:
    """Whether a small 8-bit image shows dark tissue in bright air. None if it may, but the signs are weak.

    A breast bulges into the air, and has a texture that air lacks. Each sign runs from -1 (a negative) to 1, and each
    can mislead: a slim MLO hardly bulges, and an implant is smooth. So their mean decides.
    """
    inner = _without_margins(sample)
    if min(inner.shape) < _SMALLEST_SIDE:
        return False
    smooth = cv2.medianBlur(inner, 5)
    texture = _texture(inner, smooth)
    evidence = (_bulge(smooth) + texture) / 2
    if evidence < _CLEAR and texture < 0 and _has_bright_air(sample):
        return True
    return None if evidence < _UNCLEAR else False


def _without_margins(sample: np.ndarray) -> np.ndarray:
    """Rows and columns of one level may be padding of any colour, so they are no evidence."""
    rows, columns = (np.flatnonzero(np.ptp(sample, axis=axis) > _SAME_LEVEL) for axis in (1, 0))
    if not len(rows) or not len(columns):
        return sample[:0]
    down, across = round(_EDGE * len(rows)), round(_EDGE * len(columns))
    inner = sample[rows[0] + down : rows[-1] + 1 - down, columns[0] + across : columns[-1] + 1 - across]
    return np.ascontiguousarray(inner)


def _bulge(image: np.ndarray) -> float:
    """Positive if the rows and columns hold more hills than valleys."""
    hills, valleys = (_hills(levels) + _hills(levels.T) for levels in (image, 255 - image))
    return (hills - valleys) / (hills + valleys + image.size)


def _hills(image: np.ndarray) -> int:
    """How far the pixels rise above darker ones on both sides of them in their column."""
    above, below = np.minimum.accumulate(image), np.minimum.accumulate(image[::-1])[::-1]
    return int((image - np.maximum(above, below)).sum())


def _texture(image: np.ndarray, smooth: np.ndarray) -> float:
    """Positive if the smoothest part of the dark pixels is smoother than that of the bright ones."""
    is_bright = cv2.threshold(smooth, 0, 1, cv2.THRESH_OTSU)[1] > 0
    if is_bright.all() or not is_bright.any():
        return 0.0
    roughness = _roughness(image)
    dark, bright = (float(np.percentile(roughness[part], 10)) for part in (~is_bright, is_bright))
    return (bright - dark) / (bright + dark + 1)


def _has_bright_air(sample: np.ndarray) -> bool:
    """Whether part of the image is flat and at its bright end. A breast that fills the frame has no such part."""
    smooth = cv2.medianBlur(sample, 3)
    low, high = np.percentile(smooth, [1, 99])
    is_air = (_roughness(smooth) <= 0.04 * (high - low)) & (smooth >= high - 0.2 * (high - low))
    return bool(is_air.mean() >= _LEAST_AIR) and find_tissue(255 - smooth) is not None


def _roughness(image: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
