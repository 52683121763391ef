"""The picture by which a client shows a breast."""

from pathlib import Path

import numpy as np

from monai_mvfusion.cohort.datalist import VIEWS, Item
from monai_mvfusion.cohort.fallback import fall_back
from monai_mvfusion.cohort.unchanged import check_unchanged
from monai_mvfusion.errors import ImageError
from monai_mvfusion.imaging import prepare_view
from monai_mvfusion.reports.overlays import with_note, write_heatmap

VIEW_SIZE = (2048, 1024)


def write_picture(path: Path, breast: Item) -> None:
    """A PNG of CC beside MLO, each named, with the chest wall on the left. A view that is lost says why."""
    breast = breast | fall_back(breast)  # A reader labels the images that are scored.
    write_heatmap(path, np.hstack([_draw_view(breast, view) for view in VIEWS]))


def _draw_view(breast: Item, view: str) -> np.ndarray:
    levels, note = np.zeros(VIEW_SIZE, np.uint16), f"{breast['laterality']} {view}"
    try:
        if breast[view]:
            check_unchanged(breast, view)
            levels = prepare_view(breast[view], VIEW_SIZE).levels
        else:
            note += ": missing"
    except ImageError as error:
        note += f": {error.reason}"
    return with_note(np.dstack([(levels >> 8).astype(np.uint8)] * 3), note)
