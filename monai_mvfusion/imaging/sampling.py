"""Cheap looks at a large image: an even sample of its pixels, table look-up and resizing."""

import cv2
import numpy as np

_STRIP_PIXELS = 2**16
_OPENCV_HAS_16_BIT_TABLES = int(cv2.__version__.split(".")[0]) >= 5


def sample_grid(image: np.ndarray, side: int = 512) -> np.ndarray:
    """At most `side` pixels a side. A flipped or turned image gives the same sample, flipped or turned."""
    step = max(image.shape) / side
    if step <= 1:
        return image
    rows, columns = (_symmetric_positions(length, step) for length in image.shape)
    return image[rows].take(columns, axis=1)


def brightness_sample(image: np.ndarray, table: np.ndarray | None) -> np.ndarray:
    """At most 128 pixels a side, in 8 bits: of stored values with their `table`, or of brightness in 0..1."""
    sample = sample_grid(image, 128)
    brightness = sample if table is None else table[sample]
    return cv2.convertScaleAbs(np.ascontiguousarray(brightness, np.float32), alpha=255)


def _symmetric_positions(length: int, step: float) -> np.ndarray:
    half = max(1, round(length / step / 2))
    first = ((np.arange(half) + 0.5) * length / (2 * half)).astype(np.intp)
    return np.concatenate([first, length - 1 - first[::-1]])


def look_up(table: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """`table[stored]`, for a table with an entry for every value of the stored type."""
    if stored.strides[1] < 0:
        unmirrored = look_up(table, stored[:, ::-1])
        return cv2.flip(unmirrored, 1, dst=unmirrored)
    if _OPENCV_HAS_16_BIT_TABLES:
        return cv2.LUT(stored.view(f"u{stored.itemsize}"), table)
    # In strips, because NumPy widens every index to 8 bytes first.
    result = np.empty(stored.shape, table.dtype)
    strip = max(1, _STRIP_PIXELS // stored.shape[1])
    for top in range(0, len(stored), strip):
        table.take(stored[top : top + strip], out=result[top : top + strip], mode="wrap")
    return result


def resize(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Average areas along an axis that shrinks, so that no calcification is skipped, and interpolate otherwise."""
    shrunk = min(size[0], image.shape[0]), min(size[1], image.shape[1])
    if shrunk != image.shape:
        image = cv2.resize(image, shrunk[::-1], interpolation=cv2.INTER_AREA)
    return image if shrunk == size else cv2.resize(image, size[::-1], interpolation=cv2.INTER_LINEAR)
