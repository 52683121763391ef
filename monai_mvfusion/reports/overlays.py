"""Heat and findings drawn over the mammogram that they explain."""

import textwrap
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import cv2
import numpy as np

from monai_mvfusion.files import StrPath, atomic_path
from monai_mvfusion.imaging.anatomy.outline import box_of

MARKED_SCORE = 0.1
_MAX_OPACITY = 0.35  # the lesion must stay readable
_RING_SHARE_OF_SIDE = 0.055
_BLUE, _GRAY = (0, 200, 255), (170, 170, 170)
_LINE_LENGTH = 70  # a longer line would be too small to read on a narrow picture
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw_heatmap(gray: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """A uint8 image in RGB, tinted from red to yellow as `heat` (0..1, the image's shape) rises."""
    if heat.shape != gray.shape:
        raise ValueError(
            f"The heatmap is {heat.shape} but the image is {gray.shape}: pass it through placement.restore."
        )
    rgb, levels = cv2.cvtColor(gray, cv2.COLOR_GRAY2RGB), cv2.convertScaleAbs(heat, alpha=255)
    warm = box_of(levels)
    rgb[warm] = _blends().take(gray[warm].astype(np.uint16) * 256 + levels[warm].astype(np.uint16), axis=0)
    return rgb


@cache
def _blends() -> np.ndarray:
    """Every blend of a gray level and a heat level, so that no colour image is ever held in floats."""
    gray, level = np.ogrid[0:256, 0:1:256j]
    colour = 255 * np.stack([np.ones_like(level), level**2, np.zeros_like(level)], axis=-1)
    opacity = _MAX_OPACITY * level[..., None]
    return np.rint(gray[..., None] * (1 - opacity) + colour * opacity).astype(np.uint8).reshape(-1, 3)


def mark_findings(rgb: np.ndarray, findings: Iterable[Mapping[str, Any]], *, step: int = 1) -> None:
    """Ring each finding that reaches `MARKED_SCORE` in blue, and a weaker first one in gray, with its rank and score.

    Args:
        step: stored pixels for each pixel of `rgb`.
    """
    rows, columns = rgb.shape[:2]
    side = max(rows, columns)
    radius, thickness, scale = round(_RING_SHARE_OF_SIDE * side), max(1, round(side / 600)), max(side / 1500, 0.3)
    for finding in findings:
        is_strong = finding["score"] >= MARKED_SCORE
        if not is_strong and finding["rank"] > 1:
            continue
        x, y, colour = finding["x"] // step, finding["y"] // step, _BLUE if is_strong else _GRAY
        cv2.circle(rgb, (x, y), radius, colour, thickness, cv2.LINE_AA)
        text = f"{finding['rank']}: {finding['score']:.2f}"
        (width, height), gap = cv2.getTextSize(text, _FONT, scale, thickness)
        above = y - radius - gap
        corner = max(0, min(x - width // 2, columns - width)), above if above > height else y + radius + gap + height
        shadow = corner[0] + thickness, corner[1] + thickness
        for place, ink in ((shadow, (0, 0, 0)), (corner, colour)):
            cv2.putText(rgb, text, place, _FONT, scale, ink, thickness, cv2.LINE_AA)


def with_note(rgb: np.ndarray, note: str) -> np.ndarray:
    """A copy with text along its bottom edge. The size stays, so positions still match the source."""
    rows, columns = rgb.shape[:2]
    lines = textwrap.wrap(note, _LINE_LENGTH)
    unit_width = max(cv2.getTextSize(line, _FONT, 1, 1)[0][0] for line in lines)
    scale = min(0.9 * columns / unit_width, max(rows / 1500, 0.4))
    thickness = max(1, round(scale))
    (_, height), descent = cv2.getTextSize(note, _FONT, scale, thickness)
    step = height + 2 * descent
    noted = rgb.copy()
    noted[-(len(lines) * step + 2) :] //= 3
    for place, line in enumerate(reversed(lines)):
        (width, _), _ = cv2.getTextSize(line, _FONT, scale, thickness)
        corner = ((columns - width) // 2, rows - descent - 2 - place * step)
        cv2.putText(noted, line, corner, _FONT, scale, (255, 255, 255), thickness, cv2.LINE_AA)
    return noted


def write_heatmap(path: StrPath, rgb: np.ndarray, *, note: str | None = None) -> None:
    """Write a PNG, with `note` drawn on it."""
    # Encoded in memory, because OpenCV's own writer fails on accented paths under Windows.
    _, encoded = cv2.imencode(".png", cv2.cvtColor(with_note(rgb, note) if note else rgb, cv2.COLOR_RGB2BGR))
    with atomic_path(path) as scratch:
        scratch.write_bytes(encoded.data)
