"""A table of lesion boxes or masks, to boxes in the pixels of each image as it is stored."""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from monai_mvfusion.cohort.datalist import MAX_LESIONS, Item
from monai_mvfusion.cohort.pairing import Breast
from monai_mvfusion.cohort.rules import Rules
from monai_mvfusion.cohort.tables.matching import FileFinder
from monai_mvfusion.cohort.tables.reading import Table, plain, read_table
from monai_mvfusion.cohort.tables.rows import COLUMN_NAMES, Row, only_column
from monai_mvfusion.errors import ImageError, InputError
from monai_mvfusion.imaging import Header, read_header, read_mammogram
from monai_mvfusion.parallel import thread_map
from monai_mvfusion.progress import progress_bar

logger = logging.getLogger(__name__)

Box = list[float]
"""xmin, ymin, xmax, ymax. The image's top left corner is 0, 0 and its bottom right corner is its width and height."""
Boxes = dict[Header, list[Box]]

CORNERS = ("xmin", "ymin", "xmax", "ymax")
_NAMES = {
    "path": COLUMN_NAMES["path"],
    "mask": ("mask maskpath maskfile maskfilepath", "segmentation"),
    **{corner: (corner, corner[1:] + corner[0]) for corner in CORNERS},
}
_OWNERS = {role: COLUMN_NAMES[role] for role in ("patient", "study")}  # They tell apart files that share a name.
_NO_VALUE = ("", "nan", "na", "n/a", "none", "null", "-")
_ROUNDING = 1  # Pixels by which a box may pass the edge, as it does where a tool counts from 1.
_MOST_NUMBERED_LESIONS = 64


@dataclass(frozen=True)
class Lesion:
    """A row that has a box, or a mask, or both. The box is then the one that counts."""

    row: Row
    box: Box | None
    mask: Path | None


def read_lesions(path: Path, root: Path, rules: Rules) -> list[Lesion]:
    """The rows of a lesion table that mark something. A mask's path leads from `root` or from the table's folder."""
    known = {name for tiers in _NAMES.values() for tier in tiers for name in tier.split()}
    table = read_table(path, known, encoding=rules.encoding)
    columns = _find_columns(table, rules)
    lesions = []
    for number, cells in table.lines:
        values = {role: cells[index] for role, index in columns.items() if cells[index].lower() not in _NO_VALUE}
        row = Row(path, number, {}, **{role: values.get(role, "") for role in ("path", *_OWNERS)})
        box = [_number(row, name, values.get(name)) for name in CORNERS] if values.keys() & CORNERS else None
        mask = _find_mask(row, values["mask"], root) if "mask" in values else None
        if box or mask:
            if not row.path:
                raise InputError(f"{row.place} has a lesion but no path to its image.")
            lesions.append(Lesion(row, box, mask))
    if not lesions:
        logger.warning("No row of %s has a box or a mask.", path)
    return lesions


def place_lesions(
    lesions: Sequence[Lesion], headers: Sequence[Header], root: Path, *, clip: bool = False
) -> tuple[Boxes, list[Row]]:
    """Each image's boxes, and the rows that match no image. With `clip`, a box may reach past its image's edge."""
    finder, header_of = FileFinder(headers, root), {header.path: header for header in headers}
    images = [[header_of[path] for path in finder.find(lesion.row)] for lesion in lesions]
    unmatched = [lesion.row for lesion, found in zip(lesions, images, strict=True) if not found]
    if lesions and len(unmatched) == len(lesions):
        raise InputError(f"No path in {unmatched[0].table} leads to an image in {root}. The first is {unmatched[0]}.")
    if unmatched:
        logger.warning("%d of %d lesions match no image, such as %s.", len(unmatched), len(lesions), unmatched[0])

    def boxes_of(entry: tuple[Lesion, Header]) -> list[Box]:
        lesion, image = entry
        return [_inside(lesion.row, lesion.box, image, clip=clip)] if lesion.box else _from_mask(lesion, image)

    # An image whose header is damaged has no size, and is never used.
    placed = [(lesion, image) for lesion, found in zip(lesions, images, strict=True) for image in found if image.rows]
    boxes: Boxes = defaultdict(list)
    with progress_bar("Reading lesions", total=len(placed), unit="lesion") as progress:
        for (_, image), found in zip(placed, thread_map(boxes_of, placed), strict=True):
            boxes[image] += found
            progress.update()
    return boxes, unmatched


def attach_boxes(boxes: Boxes, breasts: Sequence[tuple[Breast, Item]]) -> None:
    """Give each item the boxes of its views. A box on a repeat is not moved: the breast lay differently for that."""
    drawn = {header.path: found for header, found in boxes.items() if found}
    used: set[Path] = set()
    for breast, item in breasts:
        for view, chosen in breast.views.items():
            marked = [image.path for image in breast.images if image.path in drawn and _same_pixels(image, chosen)]
            used.update(marked)
            found = sorted({tuple(box) for path in marked for box in drawn[path]})
            if len(found) > MAX_LESIONS:
                raise InputError(
                    f"{chosen.path} has {len(found)} lesions, above the limit of {MAX_LESIONS} in one view. Each patch "
                    "of a mask counts as one, so mark a cluster of calcifications with one box or one outline."
                )
            if found:
                item.setdefault("lesions", {})[view] = [list(box) for box in found]
    if unused := sorted(drawn.keys() - used):
        logger.warning(
            "The lesions of %d images are left out, because those images are skipped, such as %s.",
            len(unused),
            unused[0],
        )


def mask_boxes(stored: np.ndarray, *, lossy: bool = False) -> list[Box]:
    """A box around each lesion of a mask, the largest lesion first.

    A lesion is a connected patch that differs from the background. Patches numbered 1, 2, 3 may touch.
    """
    background = int(np.median(stored[::4, ::4]))
    contrast = np.abs(stored.astype(np.int32) - background)
    if not lossy and contrast.max() <= _MOST_NUMBERED_LESIONS:
        numbered = contrast
    else:  # Compression and resizing leave faint values around a lesion.
        numbered = contrast > contrast.max() / (2 if lossy else 8)
    patches = []
    for number in np.unique(numbered[numbered > 0]):
        patches += list(cv2.connectedComponentsWithStats((numbered == number).astype(np.uint8))[2][1:])
    patches.sort(key=lambda patch: -patch[cv2.CC_STAT_AREA])
    return [[x, y, x + width, y + height] for x, y, width, height, _ in (patch.tolist() for patch in patches)]


def _find_columns(table: Table, rules: Rules) -> dict[str, int]:
    names = [plain(name) for name in table.columns]
    columns = {}
    for role, tiers in (_NAMES | _OWNERS).items():
        for tier in (plain(rules.columns.get(role, "")), *tiers):
            if found := [index for index, name in enumerate(names) if name in tier.split()]:
                columns[role] = found[0] if role in _OWNERS else only_column(table, role, found)
                break
    missing = [corner for corner in CORNERS if corner not in columns]
    if missing == list(CORNERS) and "mask" in columns:
        missing = []
    if missing := (missing if "path" in columns else ["path", *missing]):
        raise InputError(
            f"{table.path} has no column {', '.join(missing)}. A lesion table has path, and either "
            f"{', '.join(CORNERS)} or mask. Its columns are: {', '.join(filter(None, table.columns))[:500]}."
        )
    return columns


def _number(row: Row, name: str, text: str | None) -> float:
    if text is None:
        raise InputError(f"{row.place} has no {name}. A box needs all of {', '.join(CORNERS)}.")
    text = unicodedata.normalize("NFKC", text)
    if re.fullmatch(r"[1-9]\d?,\d{3}", text):
        raise InputError(
            f"{row.place}: the {name} {text} could be {text.replace(',', '')} or {text.replace(',', '.')}. "
            "Write it without a comma."
        )
    if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d\d?)?", text):
        raise InputError(f"{row.place}: the {name} {text!r} is not a number of pixels.")
    return float(text.replace(",", "."))


def _find_mask(row: Row, written: str, root: Path) -> Path:
    places = [Path(os.path.normpath(base / written.replace("\\", "/"))) for base in (root, row.table.parent)]
    for place in places:
        if place.is_file():
            return place
    raise InputError(f"{row.place}: the mask {written} is not in {root} or {row.table.parent}.")


def _inside(row: Row, box: Box, image: Header, *, clip: bool) -> Box:
    shown = f"{row.place}: the box {', '.join(f'{name} {value:g}' for name, value in zip(CORNERS, box, strict=True))}"
    if min(box[2] - box[0], box[3] - box[1]) < 1 or max(box) <= 1:
        raise InputError(
            f"{shown} is empty. Give two opposite corners in pixels, not a width and height or shares of the image."
        )
    limits = (image.columns, image.rows) * 2
    inside = [min(max(value, 0), limit) for value, limit in zip(box, limits, strict=True)]
    overhang = max(abs(value - kept) for value, kept in zip(box, inside, strict=True))
    if inside[0] == inside[2] or inside[1] == inside[3] or (overhang > _ROUNDING and not clip):
        raise InputError(
            f"{shown} lies outside {image.path}, which is {image.columns} pixels wide and {image.rows} high. "
            "Give x from the left and y from the top, in the pixels of the image as it is stored."
        )
    return [int(value) if value == int(value) else round(value, 2) for value in inside]


def _from_mask(lesion: Lesion, image: Header) -> list[Box]:
    assert lesion.mask
    try:
        header = read_header(lesion.mask)
        if (header.rows, header.columns) != (image.rows, image.columns):
            raise InputError(
                f"{lesion.row.place}: the mask {lesion.mask} is {header.columns} x {header.rows} pixels, and its image "
                f"is {image.columns} x {image.rows}. Save the mask at the size of the image."
            )
        return mask_boxes(read_mammogram(lesion.mask).stored, lossy=header.format == "JPEG")
    except ImageError as error:
        if error.reason.startswith("blank"):
            return []
        raise InputError(f"{lesion.row.place}: the mask {error}") from error


def _same_pixels(one: Header, other: Header) -> bool:
    if one.path == other.path:
        return True
    if (one.view, one.rows, one.columns) != (other.view, other.rows, other.columns):
        return False
    try:
        return read_mammogram(one.path).digest == read_mammogram(other.path).digest
    except ImageError:
        return False
