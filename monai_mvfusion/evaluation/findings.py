"""From a network's map of one view to its findings, and to the heat that is drawn on it."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from monai_mvfusion.imaging.layout import find_layout

MOST_FINDINGS = 5  # in one view
LEAST_SCORE = 0.02  # of any finding but the first
# Lengths are shares of the view's height.
_REACH = 0.1  # of a finding: nearer peaks count as one
_BLUR = 1 / 48
_LESION_AREA = 0.02  # of the view
_GRADIENT_CELL = 1 / 64
_LEAST_GRADIENT_PEAK = 0.5  # of the view's highest


class Finding(NamedTuple):
    """`x` and `y` are fractions of the network's view."""

    x: float
    y: float
    score: float


@dataclass(frozen=True, eq=False)
class ViewMap:
    """A view's `findings`, the strongest first, and its heat from 0 to 1."""

    findings: list[Finding]
    _levels: np.ndarray
    _extent: tuple[int, int]
    _shown: np.ndarray

    @classmethod
    def of_finder(cls, scores: np.ndarray, extent: tuple[int, int], breast: np.ndarray) -> Self:
        """A finding's score is the finder's probability that a lesion lies within reach of it.

        Args:
            scores: `[h, w]`. The sum of their exponentials over a region is the odds that a lesion lies there.
            extent: the height and width in pixels that `scores` cover, from the top left of the view.
            breast: `breast_pixels` of the view.
        """
        grid = _Grid(scores.shape, extent, breast)
        odds = np.exp(scores.astype(np.float64).clip(-100, 100)) * grid.in_breast
        smooth = grid.blurred(odds)
        found = [
            Finding(*grid.centre(odds, cells), float(_probability(odds[cells].sum()))) for cells in grid.hills(smooth)
        ]
        return cls(_strongest(found), _probability(smooth * _LESION_AREA * odds.size), extent, breast)

    @classmethod
    def of_gradients(cls, heat: np.ndarray, probability: float, breast: np.ndarray) -> Self:
        """From a map of `ViewHeatmaps`, which stays as it is.

        Such a map peaks at 1 in every view, so a finding's score is its peak times the breast's `probability`.
        """
        extent, scale = (heat.shape[0], heat.shape[1]), min(1, 1 / (_GRADIENT_CELL * len(heat)))
        size = max(1, round(scale * extent[1])), round(scale * extent[0])
        inside = cv2.resize(heat * breast, size, interpolation=cv2.INTER_AREA).astype(np.float64)
        grid, top = _Grid(inside.shape, extent, breast), (heat * breast).max()
        found = []
        for cells in grid.hills(inside):
            peak = inside[cells].max() / inside.max() if top else 1
            if peak >= _LEAST_GRADIENT_PEAK:
                summit = cells & (inside >= 0.8 * inside[cells].max())
                found.append(Finding(*grid.centre(inside, summit), float(peak * top * probability)))
        return cls(_strongest(found), heat, extent, np.ones_like(breast))

    @property
    def heat(self) -> np.ndarray:
        """Of the view's size."""
        height, width = self._shown.shape
        return cv2.resize(self._levels.astype(np.float32), self._extent[::-1])[:height, :width] * self._shown


def breast_pixels(view: np.ndarray, *, cropped: bool) -> np.ndarray:
    """True where the network's view shows the breast. Where it has no outline, that is everywhere."""
    if cropped:  # air is black, but so is some fat
        shown = view > 0
        inside = np.logical_or.accumulate(shown, axis=1) & np.logical_or.accumulate(shown[:, ::-1], axis=1)[:, ::-1]
    else:
        layout = find_layout(view, quarter_turns=0, tight=True)
        inside = layout.breast.restore(np.ones((1, 1)) if layout.mask is None else layout.mask) > 0.5
    return inside if inside.any() else ~inside


class _Grid:
    """The cells of a map, and their places in the pixels of the view."""

    def __init__(self, shape: tuple[int, ...], extent: tuple[int, int], breast: np.ndarray) -> None:
        self.breast, self.cell = breast, np.divide(extent, shape)
        self.y, self.x = (np.indices(shape) + 0.5) * self.cell[:, None, None]
        covered = np.zeros(extent, np.float32)
        covered[: breast.shape[0], : breast.shape[1]] = breast
        self.in_breast = cv2.resize(covered, shape[::-1], interpolation=cv2.INTER_AREA) > 0

    def blurred(self, values: np.ndarray) -> np.ndarray:
        down, across = _BLUR * len(self.breast) / self.cell
        return cv2.GaussianBlur(values, (0, 0), sigmaX=across, sigmaY=down)

    def hills(self, heights: np.ndarray) -> list[np.ndarray]:
        """For each local peak with no higher one within reach: the cells within reach that are nearest to it."""
        heights, reach = np.where(self.in_breast, heights, -1), max(_REACH * len(self.breast), 1.5 * self.cell.max())
        is_peak = self.in_breast & (heights >= cv2.dilate(heights, np.ones((3, 3))))
        distances = []
        while is_peak.any():
            top = np.where(is_peak, heights, -1).argmax()
            distances.append(np.hypot(self.x - self.x.flat[top], self.y - self.y.flat[top]))
            is_peak &= distances[-1] > reach
        nearest = np.argmin(distances, axis=0)
        return [self.in_breast & (nearest == number) & (far <= reach) for number, far in enumerate(distances)]

    def centre(self, values: np.ndarray, cells: np.ndarray) -> tuple[float, float]:
        """The middle of a hill, which may lie between cells, moved into the breast if it is not there."""
        weights = values[cells] ** 2 + 1e-300  # squared, so that the foot of the hill counts for little
        x, y = (np.average(places[cells], weights=weights) for places in (self.x, self.y))
        height, width = self.breast.shape
        if not (y < height and x < width and self.breast[int(y), int(x)]):
            rows, columns = np.nonzero(self.breast)
            nearest = ((columns + 0.5 - x) ** 2 + (rows + 0.5 - y) ** 2).argmin()
            x, y = columns[nearest] + 0.5, rows[nearest] + 0.5
        return float(x / width), float(y / height)


def _probability(odds: np.ndarray) -> np.ndarray:
    return odds / (1 + odds)


def _strongest(findings: list[Finding]) -> list[Finding]:
    first, *others = sorted(findings, key=lambda finding: -finding.score)[:MOST_FINDINGS]
    return [first, *(finding for finding in others if finding.score >= LEAST_SCORE)]
