"""Notice an image that holds nothing to score: noise, an empty exposure, or a breast that is all white."""

import cv2
import numpy as np

from monai_mvfusion.imaging.sampling import resize

_WHITE_LEVEL = 250  # of 255
_CELLS = 16
_FAINTEST_STRUCTURE = 0.3  # levels of 255
_LEAST_SHARE = 0.03  # of the standard deviation
_LARGEST_MARKER = 0.1  # of the image


def white_share(thumbnail: np.ndarray, breast: np.ndarray | None) -> float:
    """How much of the breast is pure white. With no mask, the breast is taken to fill the frame."""
    return float(((thumbnail if breast is None else thumbnail[breast > 0]) >= _WHITE_LEVEL).mean())


def has_structure(sample: np.ndarray, markers: np.ndarray | None = None) -> bool:
    """Whether an 8-bit image shows more than noise, shading and stripes, outside the mask of `markers`."""
    image = sample.astype(np.float32)
    if markers is not None and markers.mean() < _LARGEST_MARKER:
        grown = cv2.dilate(markers, np.ones((7, 7), np.uint8))
        covered = resize(grown.astype(np.float32), (image.shape[0], image.shape[1]))
        image[covered > 0] = np.median(image)
    cells = resize(image, (_CELLS, _CELLS))
    cells = cells - cells.mean(axis=0)  # shading and stripes are the same all along a column or a row
    structure = (cells - cells.mean(axis=1, keepdims=True)).std()
    # Averaging n pixels leaves 1 / sqrt(n) of white noise, and somewhat more of noise that was compressed or resized.
    noise = np.abs(np.diff(image, axis=0)).mean() * max(0.3, 1.3 * _CELLS / np.sqrt(image.size))
    return bool(structure > max(noise, _FAINTEST_STRUCTURE, _LEAST_SHARE * image.std()))
