"""A heatmap drawn over the mammogram that it explains."""

import cv2
import numpy as np

from monai_mvfusion.files import StrPath, atomic_path
from monai_mvfusion.imaging import Mammogram

_MAX_OPACITY = 0.6
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw_heatmap(mammogram: Mammogram, heat: np.ndarray) -> np.ndarray:
    """The image as stored, in uint8 RGB, tinted from red to yellow as `heat` (0..1, the image's shape) rises."""
    if heat.shape != mammogram.pixels.shape:
        raise ValueError(
            f"The heatmap is {heat.shape} but the image is {mammogram.pixels.shape}: pass it through placement.restore."
        )
    gray, level = np.ogrid[0:256, 0:1:256j]
    colour = 255 * np.stack([np.ones_like(level), level**2, np.zeros_like(level)], axis=-1)
    opacity = _MAX_OPACITY * level[..., None]
    # Every blend of a gray level and a heat level, so that no full-size colour image is ever held in floats.
    blends = np.rint(gray[..., None] * (1 - opacity) + colour * opacity).astype(np.uint8).reshape(-1, 3)
    grays, levels = (cv2.convertScaleAbs(values, alpha=255) for values in (mammogram.pixels, heat))
    return blends.take(grays.astype(np.uint16) * 256 + levels, axis=0)


def with_note(rgb: np.ndarray, note: str) -> np.ndarray:
    """A copy with one line of text along its bottom edge. The size stays, so positions still match the source."""
    rows, columns = rgb.shape[:2]
    (unit_width, _), _ = cv2.getTextSize(note, _FONT, 1, 1)
    scale = min(0.9 * columns / unit_width, max(rows / 1500, 0.4))
    thickness = max(1, round(scale))
    (width, height), descent = cv2.getTextSize(note, _FONT, scale, thickness)
    noted = rgb.copy()
    noted[-(height + 2 * descent + 2) :] //= 3
    corner = ((columns - width) // 2, rows - descent - 2)
    cv2.putText(noted, note, corner, _FONT, scale, (255, 255, 255), thickness, cv2.LINE_AA)
    return noted


def write_heatmap(path: StrPath, rgb: np.ndarray, *, note: str | None = None) -> None:
    """Write a PNG, with `note` drawn on it."""
    # Encoded in memory, because OpenCV's own writer fails on accented paths under Windows.
    _, encoded = cv2.imencode(".png", cv2.cvtColor(with_note(rgb, note) if note else rgb, cv2.COLOR_RGB2BGR))
    with atomic_path(path) as scratch:
        scratch.write_bytes(encoded.data)
