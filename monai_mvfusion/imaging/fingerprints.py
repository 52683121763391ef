"""Short texts by which an image is known again. Data lists and runs store them, so their formulas never change."""

import base64
import hashlib
import os
import zlib

import cv2
import numpy as np

from monai_mvfusion.errors import ImageError
from monai_mvfusion.files import StrPath
from monai_mvfusion.imaging.read import Mammogram
from monai_mvfusion.imaging.sampling import sample_grid

SIGNATURE_SIDE = 32
"""A signature is a square of bits with this side: the signs of cosine terms, whose frequencies start at an even one."""

_BLOCKS, _BLOCK_BYTES = 32, 8192
_THUMBNAIL_SIDE = 64
_LOWEST_FREQUENCY = 2
# As shares of the image's range: detail below the first is noise, and above the second it is an edge or lettering.
_FAINT, _STRONG = 0.001, 0.04


def file_checksum(path: StrPath, *, whole: bool) -> str:
    """A hash of a file's size and of 256 kB spread evenly over it. With `whole`, a hyphen and its CRC-32 follow."""
    try:
        with open(path, "rb", buffering=0) as stream:  # noqa: PTH123
            size = os.fstat(stream.fileno()).st_size
            sample = hashlib.sha256(f"{size} ".encode())
            if size <= _BLOCKS * _BLOCK_BYTES:
                sample.update(stream.read())
            else:
                for block in range(_BLOCKS):
                    stream.seek(block * (size - _BLOCK_BYTES) // (_BLOCKS - 1))
                    sample.update(stream.read(_BLOCK_BYTES))
            if not whole:
                return sample.hexdigest()[:20]
            stream.seek(0)
            crc = 0
            while chunk := stream.read(2**18):
                crc = zlib.crc32(chunk, crc)
            return f"{sample.hexdigest()[:20]}-{crc:08x}"
    except OSError as error:
        raise ImageError(path, f"cannot be read: {error.strerror}") from error


def signature(image: Mammogram) -> str:
    """The pattern of an image's tissue as 1,024 bits in base64, of which resizing or lossy saving changes few.

    Inverting, mirroring or turning the image flips or swaps the bits in a known way. See `cohort.patients.lookalikes`.
    """
    shown = image.table[sample_grid(image.stored, 1024)].astype(np.float32, copy=False)
    small = cv2.resize(shown, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    small = (small - small.min()) / max(float(np.ptp(small)), 1e-9)
    detail = _blur(small, 1.0) - _blur(small, 1.6)
    # Every patch of tissue gets an equal say, and the outline and the markers, which strangers share, get less.
    strength = np.sqrt(_blur(detail**2, 1.5))
    even = detail / (strength + _FAINT) / (1 + (strength / _STRONG) ** 2)
    band = slice(_LOWEST_FREQUENCY, _LOWEST_FREQUENCY + SIGNATURE_SIDE)
    return base64.b64encode(np.packbits(cv2.dct(even)[band, band] > 0).tobytes()).decode()


def _blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma, borderType=cv2.BORDER_REFLECT)
