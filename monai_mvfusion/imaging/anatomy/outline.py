"""Tell the breast from air, film borders and labels, on an 8-bit thumbnail.

Every step treats left and right alike, so a mirrored image gives the mirrored answer.
"""

import cv2
import numpy as np

SMALLEST_JUDGED_SIDE = 32  # pixels; a smaller image shows too little to be corrected or refused

# Lengths are shares of the thumbnail's longer side; levels are out of 255.
_BORDER_DEPTH = 0.08
_BORDER_LEVEL = 225
_WIDEST_AIR_PEAK = 40
_THINNEST_TISSUE = 0.04
_NIPPLE_REACH = 0.04
_NIPPLE_LEVEL = 127
_SKIN_MARGIN = 0.008
_SMALLEST_BREAST = 0.015


def find_tissue(thumbnail: np.ndarray) -> np.ndarray | None:
    """Everything brighter than air, less white film borders. None if the image shows no air."""
    film = _inside_borders(thumbnail)
    tissue = np.zeros(thumbnail.shape, np.uint8)
    found = _above_air(thumbnail[film])
    if found is None:
        return None
    tissue[film] = found
    # A full rectangle is an image with lifted air inside black padding, so look again within it.
    body = _largest(tissue)
    inner = box_of(body)
    found = _above_air(thumbnail[inner]) if body[inner].mean() > 0.95 else None
    if found is not None and 0.1 < found.mean() < 0.9:
        tissue[:] = 0
        tissue[inner] = found
    return tissue


def find_body(tissue: np.ndarray, *, wall_at_left: bool = False) -> np.ndarray | None:
    """The largest piece of `tissue` without the thin things that touch it. None if that is too small for a breast."""
    side = max(tissue.shape)
    # Tissue goes on beyond the chest wall, so it does not count as thin there.
    solid = _fill_holes(tissue)
    framed = np.pad(solid, 1)
    if wall_at_left:
        framed[:, 0] = framed[:, 1]
    depth = _distance_to_zero(framed)[1:-1, 1:-1]
    radius = min(_THINNEST_TISSUE * side, 0.4 * float(depth.max()))
    if radius < 0.4 * _SMALLEST_BREAST * side:
        return None
    core = _largest((depth > radius).view(np.uint8))
    reach = radius + (_NIPPLE_REACH * side if wall_at_left else 1)
    return _largest(solid & (_distance_to_zero(1 - core) <= reach))


def breast_mask(tissue: np.ndarray, thumbnail: np.ndarray) -> np.ndarray | None:
    """What to keep of an image whose chest wall is at the left: the breast, its dark fat and a margin for skin."""
    body = find_body(tissue, wall_at_left=True)
    if body is None:
        return None
    # A narrow window turns fat as black as air, so all that lies between the chest wall and tissue is kept.
    behind = np.maximum.accumulate(body[:, ::-1], axis=1)[:, ::-1].copy()
    behind[:, : box_of(body)[1].start] = 0
    distance = _distance_to_zero(1 - behind)
    margin = max(1.5, _SKIN_MARGIN * max(tissue.shape))
    # Edge enhancement can leave a dark gap between the skin and the nipple. A label there would be bright.
    count, pieces = cv2.connectedComponents(tissue & (1 - behind), connectivity=4)
    is_nipple = np.zeros(count, bool)
    is_nipple[pieces[distance <= 2 * margin]] = True
    is_nipple[pieces[(distance > _NIPPLE_REACH * max(tissue.shape)) | (thumbnail > _NIPPLE_LEVEL)]] = False
    is_nipple[0] = False
    return behind | ((distance <= margin) & (tissue == 0)) | is_nipple[pieces]


def box_of(mask: np.ndarray) -> tuple[slice, slice]:
    left, top, width, height = cv2.boundingRect(mask)
    return slice(top, top + height), slice(left, left + width)


def _inside_borders(thumbnail: np.ndarray) -> tuple[slice, slice]:
    def between(white_lines: np.ndarray) -> slice:
        depth = int(_BORDER_DEPTH * len(white_lines))
        ends = (np.flatnonzero(lines[:depth]) for lines in (white_lines, white_lines[::-1]))
        first, last = (found[-1] + 2 if len(found) else 0 for found in ends)
        return slice(first, len(white_lines) - last)

    white = thumbnail >= _BORDER_LEVEL
    return between(white.mean(axis=1) > 0.85), between(white.mean(axis=0) > 0.85)


def _above_air(image: np.ndarray) -> np.ndarray | None:
    """Air is the tallest peak among the dark levels, and tissue starts at its foot (the triangle method)."""
    counts = _histogram(image)
    split = int(cv2.threshold(image, 0, 255, cv2.THRESH_OTSU)[0]) + 1
    peak = int(counts[:split].argmax())
    slope = counts[peak : max(split, peak + _WIDEST_AIR_PEAK) + 1]
    foot = peak + int((np.linspace(slope[0], 0, len(slope)) - slope).argmax())
    is_sharp = foot - peak < _WIDEST_AIR_PEAK and counts[foot] < counts[peak] / 4
    # Where a texture fills the frame, what lies above the foot is only the same peak's tail.
    stands_out = counts[foot + (foot - peak) + 1 :].sum() > counts[foot + 1 :].sum() / 2
    return (image > foot).view(np.uint8) if is_sharp and stands_out else None


def _histogram(image: np.ndarray) -> np.ndarray:
    return np.bincount(image.ravel(), minlength=256)


def _distance_to_zero(mask: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_5)


def _largest(mask: np.ndarray) -> np.ndarray:
    _, labels = cv2.connectedComponents(mask, connectivity=4)
    return (labels == np.bincount(labels[mask > 0]).argmax()).view(np.uint8)


def _fill_holes(mask: np.ndarray) -> np.ndarray:
    """Fill dark patches that tissue surrounds, unless they are large enough to be the air inside a film's frame."""
    count, labels = cv2.connectedComponents(np.pad(1 - mask, 1, constant_values=1), connectivity=4)
    if count == 2:
        return mask
    is_filled = np.bincount(labels.ravel()) < 0.02 * mask.size
    is_filled[0], is_filled[labels[0, 0]] = True, False
    return is_filled.view(np.uint8)[np.asarray(labels, np.int32)[1:-1, 1:-1]]
