"""How the breast lies in an image: which way up, on which side, and where."""

from dataclasses import dataclass

import cv2
import numpy as np

from monai_mvfusion.imaging.anatomy.borders import tight_mask
from monai_mvfusion.imaging.anatomy.content import has_structure, white_share
from monai_mvfusion.imaging.anatomy.outline import SMALLEST_JUDGED_SIDE, box_of, breast_mask, find_body, find_tissue
from monai_mvfusion.imaging.corrections import MOSTLY_WHITE
from monai_mvfusion.imaging.header import Side
from monai_mvfusion.imaging.placement import Placement, upright
from monai_mvfusion.imaging.sampling import brightness_sample, resize, sample_grid

NO_OUTLINE = "no breast outline found, so the whole image is used"
UNCLEAR_SIDE = "the side of the chest wall is unclear"
TURNED = "the breast lay on its side with no orientation tag, so it was turned and may be upside down"
ON_ITS_SIDE = "the breast seems to lie on its side, against its orientation tag"
UPSIDE_DOWN_CC = "by its orientation tag this is either upside down or the other breast"
WASHED_OUT = "most of the breast is pure white, so detail may be lost"
NO_BREAST = "no breast: the image shows only noise, an even background or a marker"
ALL_WHITE = "washed out: the breast is pure white, with no detail left in the file"

_ALL_WHITE = 0.85  # of the breast
_SMALLEST_AREA = 0.015  # of the image; a smaller body may be a marker
_THUMBNAIL_SIDE = 256
_FAT_FROM = 0.3  # of the way from the stored value of air to that of visible tissue
_FAT_LEVEL = 8


@dataclass(frozen=True, eq=False)
class Layout:
    """The placements of the whole image and of the breast. `mask` covers the second at low resolution."""

    whole: Placement
    breast: Placement
    mask: np.ndarray | None
    doubts: tuple[str, ...]
    refusal: str | None
    """Why there is nothing to score in the image."""

    @property
    def chest_wall(self) -> Side:
        return "R" if self.whole.mirrored else "L"


def find_layout(
    image: np.ndarray, *, table: np.ndarray | None = None, quarter_turns: int | None = None, tight: bool = False
) -> Layout:
    """Find the breast in a 2D image of brightness in 0..1, or of stored values with their `table` of brightness.

    `quarter_turns` comes from the header. Without it, the pixels decide whether the image lies on its side.
    `tight` also leaves out film borders that touch the breast, and the thin skin above and below it.
    """
    doubts = []
    thumbnail = _thumbnail(image, table)
    tissue = find_tissue(thumbnail)
    body = None if tissue is None else find_body(tissue)

    turns = quarter_turns or 0
    if body is not None and (more_turns := _turns_from_outline(np.rot90(body, turns))):
        doubts.append(TURNED if quarter_turns is None else ON_ITS_SIDE)
        turns = more_turns if quarter_turns is None else turns
    if body is None:
        mirrored = _is_brighter_at_right(np.rot90(thumbnail, turns))
    else:
        lean = _lean_to_left(np.rot90(body, turns))
        mirrored = lean < 0
        if abs(lean) < 0.1:
            doubts.append(UNCLEAR_SIDE)

    shape = image.shape[0], image.shape[1]
    rows, columns = shape[::-1] if turns % 2 else shape
    whole = Placement(shape, turns, mirrored, (0, rows, 0, columns))
    white = white_share(thumbnail, body)
    if white > MOSTLY_WHITE:
        doubts.append(WASHED_OUT)
    refusal = _refusal(brightness_sample(image, table), tissue, body, white)

    thumbnail = upright(thumbnail, turns, mirrored)
    mask = None if tissue is None or body is None else breast_mask(upright(tissue, turns, mirrored).copy(), thumbnail)
    if mask is None:
        return Layout(whole, whole, None, (*doubts, NO_OUTLINE), refusal)
    if tight:
        mask = tight_mask(thumbnail, mask)
    down, across = box_of(mask)
    box = (*_scale(down, rows, mask.shape[0]), *_scale(across, columns, mask.shape[1]))
    return Layout(whole, Placement(shape, turns, mirrored, box), mask[down, across], tuple(doubts), refusal)


def _refusal(sample: np.ndarray, tissue: np.ndarray | None, body: np.ndarray | None, white: float) -> str | None:
    if min(sample.shape) < SMALLEST_JUDGED_SIDE:
        return None
    markers = tissue if body is None or body.mean() < _SMALLEST_AREA else None
    if not has_structure(sample, markers):
        return NO_BREAST
    return ALL_WHITE if white > _ALL_WHITE else None


def _thumbnail(image: np.ndarray, table: np.ndarray | None) -> np.ndarray:
    sample = sample_grid(image)
    if table is None:
        levels = cv2.convertScaleAbs(sample.astype(np.float32), alpha=255)
    else:
        levels = _thumbnail_table(sample_grid(sample, 64), table).take(sample, mode="wrap")
    if max(levels.shape) > _THUMBNAIL_SIDE and not any(length % 2 for length in levels.shape):
        levels = resize(levels, (levels.shape[0] // 2, levels.shape[1] // 2))
    return cv2.medianBlur(levels, 3)


def _thumbnail_table(stored: np.ndarray, table: np.ndarray) -> np.ndarray:
    """`table` in 8 bits, but with fat that a narrow window turns as black as air lifted just enough to be seen."""
    levels = np.rint(table * 255).astype(np.uint8)
    is_black = levels[stored] == 0
    if is_black.any() and not is_black.all():
        air, tissue = np.median(stored[is_black]), np.median(stored[~is_black])
        start, end = sorted((round(air + _FAT_FROM * (tissue - air)), round(tissue)))
        fat = np.arange(start, end)
        levels[fat] = np.maximum(levels[fat], _FAT_LEVEL)
    return levels


def _scale(cells: slice, length: int, cell_count: int) -> tuple[int, int]:
    return cells.start * length // cell_count, -(-cells.stop * length // cell_count)


def _flat_ends(body: np.ndarray, parts: int = 8) -> tuple[float, float]:
    """The height of the body near its left and right ends. It is cut off flat at the chest wall and tapers opposite."""
    heights = body[box_of(np.ascontiguousarray(body))].sum(axis=0)
    band = max(1, len(heights) // parts)
    return float(heights[:band].mean()), float(heights[-band:].mean())


def _lean_to_left(body: np.ndarray) -> float:
    """Positive if the chest wall is at the left, by the body's taper and by its place in the frame."""
    left, right = _flat_ends(body)
    across = box_of(np.ascontiguousarray(body))[1]
    return (left - right) / max(left, right) + (body.shape[1] - across.stop - across.start) / body.shape[1]


def _is_brighter_at_right(thumbnail: np.ndarray) -> bool:
    columns = thumbnail.sum(axis=0, dtype=np.int64)
    return bool((columns - columns[::-1]) @ np.arange(len(columns)) > 0)


def _turns_from_outline(body: np.ndarray) -> int:
    """The turns for a landscape image whose chest wall lies along its top or bottom, else 0."""
    (left, right), (top, bottom) = _flat_ends(body), _flat_ends(body.T)
    wall, tip = max(top, bottom), min(top, bottom)
    if body.shape[0] >= body.shape[1] or wall < 1.15 * max(left, right) or wall < 1.5 * tip:
        return 0
    # In an MLO the flatter end is the armpit, which belongs at the top.
    left, right = _flat_ends(body, parts=32)
    return 3 if left > right else 1
