"""An image as stored, in 8 bits and small enough to draw on quickly."""

from typing import NamedTuple

import cv2
import numpy as np

from monai_mvfusion.imaging.read import Mammogram
from monai_mvfusion.imaging.sampling import look_up

LONGEST_SIDE = 2048


class Display(NamedTuple):
    """Each pixel of `gray` is the mean of `step` x `step` stored ones, from the top left corner."""

    gray: np.ndarray
    step: int


def display_of(image: Mammogram, *, full_size: bool = False) -> Display:
    stored = image.stored
    step = 1 if full_size else min(-(-max(stored.shape) // LONGEST_SIDE), min(stored.shape))
    rows, columns = stored.shape[0] // step, stored.shape[1] // step
    if step > 1:  # OpenCV is several times faster where the step divides the size
        stored = cv2.resize(stored[: rows * step, : columns * step], (columns, rows), interpolation=cv2.INTER_AREA)
    return Display(look_up(np.rint(image.table * 255).astype(np.uint8), stored), step)
