"""The grayscale chain, from stored values to brightness in 0..1 (DICOM PS3.3 C.11), as one look-up table."""

from dataclasses import dataclass

import numpy as np

from monai_mvfusion.imaging.sampling import sample_grid

# The share of pixels, in percent, that an image with no window may lose at either end.
CLIPPED_PERCENT = 0.1


@dataclass(frozen=True)
class Lut:
    """`entries[0]` is the output for the input `first`; inputs beyond either end get the nearest entry."""

    first: int
    entries: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.entries[np.clip(np.rint(values) - self.first, 0, len(self.entries) - 1).astype(np.intp)]


@dataclass(frozen=True)
class Window:
    center: float
    width: float
    function: str = "LINEAR"

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if self.function == "SIGMOID":
            return 0.5 + 0.5 * np.tanh(2 * (values - self.center) / self.width)
        if self.function == "LINEAR_EXACT":
            return np.clip((values - self.center) / self.width + 0.5, 0, 1)
        if self.width <= 1:
            return (values > self.center - 0.5).astype(np.float64)
        return np.clip((values - self.center + 0.5) / (self.width - 1) + 0.5, 0, 1)


@dataclass(frozen=True)
class Grayscale:
    """How a file wants its stored values shown. The default suits a file that does not say."""

    slope: float = 1.0
    intercept: float = 0.0
    modality_lut: Lut | None = None
    voi: Lut | Window | None = None
    inverted: bool = False
    padding: tuple[float, float] | None = None

    def table(self, stored: np.ndarray, lowest: int, highest: int) -> np.ndarray:
        """The brightness of each value from `lowest` to `highest`. Negative values index from the table's end."""
        values = np.arange(lowest, highest + 1)
        voi = self.voi or self._percentile_window(stored, values)
        brightness = voi(self._rescale(values))
        if self.inverted:
            brightness = 1 - brightness
        table = np.zeros(2 ** (8 * stored.itemsize), np.float32)
        table[values] = np.where(self._is_padding(values), 0, brightness)
        return table

    def _rescale(self, values: np.ndarray) -> np.ndarray:
        return self.modality_lut(values) if self.modality_lut else values * self.slope + self.intercept

    def _is_padding(self, values: np.ndarray) -> np.ndarray:
        if self.padding is None:
            return np.zeros(values.shape, bool)
        return (values >= self.padding[0]) & (values <= self.padding[1])

    def _percentile_window(self, stored: np.ndarray, values: np.ndarray) -> Window:
        counts = np.bincount(sample_grid(stored).ravel().astype(np.intp) - values[0], minlength=len(values))
        counts[self._is_padding(values)] = 0
        sign = -1 if self.inverted else 1
        levels = sign * self._rescale(values).astype(np.float64)
        order = np.argsort(levels, kind="stable")
        levels, below = levels[order], np.cumsum(counts[order])
        share = CLIPPED_PERCENT / 100
        dark = np.searchsorted(below, share * below[-1])
        # Counted among the pixels above the dark end, so that a small breast in a wide black frame is clipped no more.
        bright = np.searchsorted(below, below[-1] - share * (below[-1] - below[dark]))
        low, high = (levels[dark], levels[bright]) if levels[bright] > levels[dark] else (levels[0], levels[-1])
        return Window(sign * (low + high) / 2, (high - low) or 1.0, "LINEAR_EXACT")
