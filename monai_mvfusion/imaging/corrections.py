"""Put right a brightness table that would show the breast as a negative, or as plain white."""

from dataclasses import replace

import numpy as np

from monai_mvfusion.imaging.anatomy.content import has_structure, white_share
from monai_mvfusion.imaging.anatomy.outline import SMALLEST_JUDGED_SIDE, find_body, find_tissue
from monai_mvfusion.imaging.anatomy.polarity import is_negative
from monai_mvfusion.imaging.grayscale import Grayscale
from monai_mvfusion.imaging.sampling import brightness_sample

TURNED_BACK = "the image was a negative and was turned back"
MAYBE_NEGATIVE = "the image may be a negative, but was left as it is"
NEW_WINDOW = "the file's window whitened the breast, so the image's own range was used"
MOSTLY_WHITE = 0.6  # of the breast; a large implant takes less


def corrected_table(
    stored: np.ndarray, grayscale: Grayscale, lowest: int, highest: int
) -> tuple[np.ndarray, tuple[str, ...]]:
    """`grayscale.table(...)`, put right if need be, and what was corrected or is still in doubt."""
    if min(stored.shape) < SMALLEST_JUDGED_SIDE:
        return grayscale.table(stored, lowest, highest), ()
    table, doubts = _positive_table(stored, grayscale, lowest, highest)
    if grayscale.voi is not None and _is_whitened(brightness_sample(stored, table)):
        own_table, own_doubts = _positive_table(stored, replace(grayscale, voi=None), lowest, highest)
        own = brightness_sample(stored, own_table)
        if has_structure(own) and not _is_whitened(own):
            return own_table, (NEW_WINDOW, *own_doubts)
    return table, doubts


def _positive_table(
    stored: np.ndarray, grayscale: Grayscale, lowest: int, highest: int
) -> tuple[np.ndarray, tuple[str, ...]]:
    table = grayscale.table(stored, lowest, highest)
    negative = is_negative(brightness_sample(stored, table))
    if negative:  # built anew, so that padding stays black and percentiles are clipped as in the positive
        return replace(grayscale, inverted=not grayscale.inverted).table(stored, lowest, highest), (TURNED_BACK,)
    return table, (MAYBE_NEGATIVE,) if negative is None else ()


def _is_whitened(sample: np.ndarray) -> bool:
    if white_share(sample, None) < 0.01:  # as in most images, which are spared the search for the breast
        return False
    tissue = find_tissue(sample)
    return white_share(sample, None if tissue is None else find_body(tissue)) > MOSTLY_WHITE
