"""`read_mammogram` as a reader for MONAI's LoadImage."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from monai.config import PathLike
from monai.data import ImageReader
from monai.utils import MetaKeys, ensure_tuple

from monai_mvfusion.errors import ImageError, InputError
from monai_mvfusion.imaging import read_header, read_mammogram

UNKNOWN_TURNS = -1


class MammogramReader(ImageReader):
    """Gives float32 [rows, columns] in 0..1, with the grayscale chain applied and the axes not swapped.

    The metadata holds `view` and `laterality` ("" if unknown) and the `quarter_turns` that OrientBreast applies.

    >>> LoadImaged("image", reader=MammogramReader(), ensure_channel_first=True)
    """

    def verify_suffix(self, filename: Sequence[PathLike] | PathLike) -> bool:
        """Judged by content, since DICOM files often have no suffix."""
        try:
            return all(read_header(name) for name in ensure_tuple(filename))
        except ImageError:
            return False

    def read(self, data: Sequence[PathLike] | PathLike, **kwargs: Any) -> Any:
        # LoadImage answers an error here by silently trying its stock readers, so decoding waits for get_data.
        return ensure_tuple(data)

    def get_data(self, img: Any) -> tuple[np.ndarray, dict]:
        if len(img) != 1:
            raise InputError(f"MammogramReader reads one file at a time, got {len(img)}; LoadViewPaird loads a pair")
        image = read_mammogram(img[0])
        turns = image.header.quarter_turns
        return image.pixels, {
            MetaKeys.AFFINE: np.eye(4),
            MetaKeys.ORIGINAL_AFFINE: np.eye(4),
            MetaKeys.SPATIAL_SHAPE: np.array(image.pixels.shape),
            MetaKeys.ORIGINAL_CHANNEL_DIM: float("nan"),
            "view": image.view or "",
            "laterality": image.laterality or "",
            "quarter_turns": UNKNOWN_TURNS if turns is None else turns,
        }
