"""The tight crop: a breast without the film borders that touch it, and without the thin skin above and below it."""

import cv2
import numpy as np

from monai_mvfusion.imaging.anatomy.outline import SMALLEST_JUDGED_SIDE, breast_mask, find_tissue

# Lengths are shares of the thumbnail's side; levels are out of 255.
_DEPTH, _DEPTH_AT_WALL = 0.14, 0.06
_SHORTEST_EDGE = 0.15
_CORNER = 0.12
_EDGE_PIXELS = 4
_BORDER_LEVEL = 170
_STEP = 40
_THINNEST_ROW = 0.12  # of the breast's widest
_SHORTEST_STRIP = 0.03


def tight_mask(thumbnail: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Narrow the `mask` from `breast_mask`. The chest wall is at the left."""
    if min(mask.shape) < SMALLEST_JUDGED_SIDE:
        return mask
    top, bottom, right = (
        _border_depth(image, kept) for image, kept in zip(_from_edges(thumbnail), _from_edges(mask), strict=True)
    )
    left = _wall_border_depth(thumbnail, mask)
    film = slice(top, len(mask) - bottom), slice(left, mask.shape[1] - right)
    tight = np.zeros_like(mask)
    tight[film] = mask[film]
    if top or bottom or right:  # a border can join a label to the breast, so look for the breast again
        inside = np.ascontiguousarray(thumbnail[film])
        tissue = find_tissue(inside)
        if tissue is not None and (breast := breast_mask(tissue, inside)) is not None:
            tight[film] &= breast
    if not tight.any():
        return mask
    _cut_thin_end(tight)
    _cut_thin_end(tight[::-1])
    return tight


def _cut_thin_end(mask: np.ndarray) -> None:
    """Clear the first rows of a mask if they are a long, thin strip. A round breast's tip is too short for that."""
    widths = mask.sum(axis=1)
    first, first_wide = np.argmax(widths > 0), np.argmax(widths >= _THINNEST_ROW * widths.max())
    if first_wide - first >= _SHORTEST_STRIP * len(mask):
        mask[:first_wide] = 0


def _from_edges(image: np.ndarray) -> list[np.ndarray]:
    """The image with its top, its bottom and its right edge as the first row."""
    return [image, image[::-1], image.T[::-1]]


def _border_depth(image: np.ndarray, mask: np.ndarray) -> int:
    """How many of the first rows a border takes, or 0 if none reaches into the `mask`."""
    steps = _steps_down(image, _DEPTH)
    depth = _past_last(_is_straight_edge(steps) & (steps & (mask[: len(steps)] > 0)).any(axis=1))
    return depth + 1 if depth else 0  # its edge is blurred


def _wall_border_depth(thumbnail: np.ndarray, mask: np.ndarray) -> int:
    """Two other bright edges run along the chest wall: skin, with air beside it, and an implant, which ends early."""
    steps = _steps_down(thumbnail.T, _DEPTH_AT_WALL)
    in_breast = mask.T[2 * _EDGE_PIXELS :][: len(steps)] > 0
    end = int(_CORNER * len(mask))
    reaches_corner = steps[:, :end].any(axis=1) | steps[:, -end:].any(axis=1)
    return _past_last((_is_straight_edge(steps & in_breast) & reaches_corner) | (steps.mean(axis=1) > 0.6))


def _steps_down(image: np.ndarray, depth: float) -> np.ndarray:
    """Where a bright band along the first rows ends, with much darker pixels just below it."""
    rows = int(depth * len(image))
    outer, inner = image[:rows], image[_EDGE_PIXELS : _EDGE_PIXELS + rows]
    is_bright = outer >= _BORDER_LEVEL
    # The edge of a compression paddle is a bright line too, but it has tissue on both sides.
    is_band = np.cumsum(~is_bright, axis=0) <= np.cumsum(is_bright, axis=0) + _EDGE_PIXELS
    return is_bright & is_band & (outer.astype(np.int16) - inner >= _STEP)


def _is_straight_edge(steps: np.ndarray) -> np.ndarray:
    """For each row, whether it has a long unbroken run of steps."""
    run = np.ones((1, int(_SHORTEST_EDGE * steps.shape[1])), np.uint8)
    return cv2.erode(steps.astype(np.uint8), run, borderValue=0).sum(axis=1) > 0


def _past_last(is_border: np.ndarray) -> int:
    return int(np.flatnonzero(is_border)[-1]) + 1 if is_border.any() else 0
