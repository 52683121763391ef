"""CBIS-DDSM: whose each image is, its official split, and its ROI masks."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from monai_mvfusion.cohort.tables.lesions import Box, Boxes, mask_boxes
from monai_mvfusion.cohort.tables.rows import Row
from monai_mvfusion.errors import ImageError
from monai_mvfusion.imaging import Header, read_mammogram
from monai_mvfusion.imaging.cbis import LESION_FILE, CbisName, read_cbis_name
from monai_mvfusion.parallel import thread_map
from monai_mvfusion.progress import progress_bar

logger = logging.getLogger(__name__)

_SAME_SHAPE = 0.05  # How far a mask's ratio of width to height may be from its image's.
_LEAST_MASK_HEIGHT = 0.5  # As a share of its image's.
_MOST_GRAY = 0.01  # The share of a mask that is neither black nor white.


def fix_cbis_header(header: Header) -> Header:
    if (name := _name(header)) is None:
        return replace(header, excluded=header.excluded or "not named as a CBIS-DDSM image")
    if _is_lesion_file(header, name):
        return replace(header, excluded=LESION_FILE)
    return replace(header, patient=name.patient, laterality=name.side, view=name.view)


def fix_cbis_row(row: Row) -> None:
    names = f"{row.table.name} {row.extra.get('image file path', '')}".replace("-T", "_t")
    if part := re.search("_(train|test)", names):
        row.split = "test" if part[1] == "test" else "training"
    row.drop_extras("file path|abnormality id")
    row.extra = {name.replace(" ", "_"): value for name, value in row.extra.items()}  # The four tables differ.


def find_cbis_masks(headers: Sequence[Header]) -> Boxes:
    """A box from each ROI mask. The tables often swap a lesion's mask and its crop, so their pixels tell them apart."""
    images: defaultdict[tuple[str, ...], list[Header]] = defaultdict(list)
    lesion_files = []
    for header in headers:
        if name := _name(header):
            # A film with a mass and a calcification is in both halves of the set, each with its own masks.
            halves = re.findall("(Calc|Mass)-T", f"{header.path} {header.patient}")
            film = (*halves[-1:], name.patient, name.side, name.view)
            if _is_lesion_file(header, name):
                lesion_files.append((header, film))
            else:
                images[film].append(header)
    likely = [(file, image) for file, film in lesion_files for image in images[film] if _covers(file, image)]
    boxes: Boxes = defaultdict(list)
    with progress_bar("Reading masks", total=len(likely), unit="mask") as progress:
        for (_, image), box in zip(likely, thread_map(lambda pair: _box(*pair), likely), strict=True):
            if box:
                boxes[image].append(box)
            progress.update()
    if bare := [image.path for film in images.values() for image in film if image not in boxes]:
        logger.warning("Found no usable ROI mask for %d images, such as %s.", len(bare), bare[0])
    return boxes


def _name(header: Header) -> CbisName | None:
    return read_cbis_name(header.patient or "") or read_cbis_name(str(header.path))


def _is_lesion_file(header: Header, name: CbisName) -> bool:
    return name.is_lesion or bool(re.search("cropped|mask", header.series_description, re.IGNORECASE))


def _covers(file: Header, image: Header) -> bool:
    """Whether a file is the whole film, at the image's scale or, as some masks are, at another."""
    stretch = abs(file.columns * image.rows - image.columns * file.rows)
    return file.rows >= _LEAST_MASK_HEIGHT * image.rows > 0 and stretch <= _SAME_SHAPE * image.columns * file.rows


def _box(file: Header, image: Header) -> Box | None:
    try:
        stored = read_mammogram(file.path).stored
    except ImageError:
        return None
    margin = (int(stored.max()) - int(stored.min())) // 8
    if np.mean((stored > stored.min() + margin) & (stored < stored.max() - margin)) > _MOST_GRAY:
        return None  # A large crop.
    # A mask holds one lesion. Anything smaller in it is a stray speck.
    largest = mask_boxes(stored, lossy=file.format == "JPEG")[0]
    scales = (image.columns / file.columns, image.rows / file.rows) * 2
    return [round(value * scale) for value, scale in zip(largest, scales, strict=True)]
