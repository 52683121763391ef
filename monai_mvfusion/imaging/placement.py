"""The way from an image as stored to the network's input and back, for pixels, maps, points and boxes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self, SupportsInt

import numpy as np
from numpy.typing import ArrayLike

from monai_mvfusion.imaging.sampling import resize


@dataclass(frozen=True)
class Placement:
    """An image of `shape` was turned anticlockwise, then perhaps mirrored, then cut to `box`.

    Points are (x, y) and boxes (xmin, ymin, xmax, ymax), measured from the top left corner: in pixels for the image as
    stored, so that its first pixel's centre is (0.5, 0.5), and in fractions from 0 to 1 for the network's view.

    >>> Placement(shape=(100, 80), quarter_turns=0, mirrored=True, box=(0, 100, 0, 40)).points_to_view([[70, 50]])
    array([[0.25, 0.5 ]])
    """

    shape: tuple[int, int]
    quarter_turns: int
    mirrored: bool
    box: tuple[int, int, int, int]
    """Top, bottom, left and right, with the ends left out."""

    def numbers(self) -> tuple[int, ...]:
        """All fields as eight whole numbers, which can be stored or stacked in a batch."""
        return tuple(int(number) for number in (*self.shape, self.quarter_turns, self.mirrored, *self.box))

    @classmethod
    def from_numbers(cls, numbers: Iterable[SupportsInt]) -> Self:
        rows, columns, turns, mirrored, top, bottom, left, right = map(int, numbers)
        return cls((rows, columns), turns, bool(mirrored), (top, bottom, left, right))

    def cut(self, image: np.ndarray) -> np.ndarray:
        """The part of an image as stored that the network sees, as a view."""
        top, bottom, left, right = self.box
        return upright(image, self.quarter_turns, self.mirrored)[top:bottom, left:right]

    def restore(self, array: np.ndarray) -> np.ndarray:
        """Lay a 2D map of the network's input, at any resolution, over the image as stored. It is 0 elsewhere."""
        array = np.ascontiguousarray(array, np.float32)
        if array.ndim != 2:
            raise ValueError(f"expected a 2D map, got shape {array.shape}")
        restored = np.zeros(self.shape, np.float32)
        seen = self.cut(restored)
        seen[:] = resize(array, (seen.shape[0], seen.shape[1]))
        return restored

    def reduced(self, step: int) -> "Placement":
        """The same for a copy of the image with one pixel for every `step` x `step`, to within one of those."""
        shape = self.shape[0] // step, self.shape[1] // step
        rows, columns = shape[::-1] if self.quarter_turns % 2 else shape
        top, bottom, left, right = (edge // step for edge in self.box)
        top, left = min(top, rows - 1), min(left, columns - 1)
        return replace(self, shape=shape, box=(top, max(bottom, top + 1), left, max(right, left + 1)))

    def points_to_view(self, points: ArrayLike) -> np.ndarray:
        """Stored pixels [N, 2] as fractions of the view. A point outside the crop falls outside 0..1."""
        return _moved(points, self._matrix())

    def points_to_stored(self, points: ArrayLike) -> np.ndarray:
        return _moved(points, np.linalg.inv(self._matrix()))

    def boxes_to_view(self, boxes: ArrayLike) -> np.ndarray:
        """Stored pixels [N, 4] as fractions of the view, clipped to it. A box outside the crop is left with no area."""
        return _boxes_of(self.points_to_view(boxes)).clip(0, 1)

    def boxes_to_stored(self, boxes: ArrayLike) -> np.ndarray:
        return _boxes_of(self.points_to_stored(boxes))

    def _matrix(self) -> np.ndarray:
        """Takes (x, y, 1) in stored pixels to the same in fractions of the view."""
        (height, width), matrix = self.shape, np.eye(3)
        for _ in range(self.quarter_turns % 4):
            matrix = np.array([[0, 1, 0], [-1, 0, width], [0, 0, 1]]) @ matrix
            height, width = width, height
        if self.mirrored:
            matrix = np.array([[-1, 0, width], [0, 1, 0], [0, 0, 1]]) @ matrix
        top, bottom, left, right = self.box
        shift = np.array([[1, 0, -left], [0, 1, -top], [0, 0, 1]])
        return np.diag([1 / (right - left), 1 / (bottom - top), 1]) @ shift @ matrix


def upright(image: np.ndarray, quarter_turns: int, mirrored: bool) -> np.ndarray:
    return np.rot90(image, quarter_turns)[:, :: -1 if mirrored else 1]


def _moved(points: ArrayLike, matrix: np.ndarray) -> np.ndarray:
    return np.asarray(points, np.float64).reshape(-1, 2) @ matrix[:2, :2].T + matrix[:2, 2]


def _boxes_of(corners: np.ndarray) -> np.ndarray:
    """Each two points as a box, whichever opposite corners turning and mirroring have made them."""
    return np.sort(corners.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
