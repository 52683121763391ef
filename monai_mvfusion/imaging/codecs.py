"""Compressed streams -> arrays, through imagecodecs, with the checks that the decoders leave out."""

import logging
import struct

import imagecodecs
import numpy as np

from monai_mvfusion.imaging.header import UnusableError
from monai_mvfusion.parallel import own_cores

_END_MARKER = b"\xff\xd9"
_JPEG_LS_FRAME = b"\xff\xf7\x00"
_JPEG2000_START = b"\xff\x4f\xff\x51"

# Its remarks, such as on a PNG's colour profile, would otherwise reach stderr once for every file.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


def decode_jpeg(data: bytes, shape: tuple[int, ...], *, jpeg_ls: bool = False, signed: bool = False) -> np.ndarray:
    """Baseline, 12-bit or lossless JPEG, or JPEG-LS."""
    _require_end(data)
    decode = imagecodecs.jpegls_decode if jpeg_ls else imagecodecs.jpeg8_decode
    # With a buffer of the declared size, a stream that claims a huge image fails before it takes any memory.
    room = np.empty(2 * int(np.prod(shape)), np.uint8).data
    image = decode(data, out=room)  # type: ignore[arg-type]
    _require_shape(image.shape, shape)
    if not signed and _ends_in_filler(image):  # half of full scale is also the darkest signed value
        raise UnusableError("truncated: the last rows of the compressed image are missing")
    return image


def jpeg_ls_precision(data: bytes) -> int:
    """The bits of a sample, from the frame header of a stream that has been decoded."""
    return data[data.index(_JPEG_LS_FRAME) + 4]


def decode_jpeg2000(data: bytes, shape: tuple[int, int]) -> tuple[np.ndarray, int]:
    """JPEG 2000 or HTJ2K, and the stream's own precision in bits."""
    _require_end(data)
    start = data.find(_JPEG2000_START)
    if start < 0:
        raise UnusableError("damaged: the pixel data is not the JPEG 2000 that the header declares")
    right, bottom, left, top, components, depth = struct.unpack_from(">4L16xHB", data, start + 8)
    _require_shape((bottom - top, right - left, *([components] if components > 1 else [])), shape)
    return imagecodecs.jpeg2k_decode(data, numthreads=own_cores()), (depth & 0x7F) + 1


def decode_rle(data: bytes, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    size = shape[0] * shape[1] * dtype.itemsize
    decoded = imagecodecs.dicomrle_decode(data, dtype, out=size)
    if len(decoded) < size:
        raise UnusableError("truncated: the RLE pixel data ends early")
    return np.frombuffer(decoded, dtype).reshape(shape)


def _require_end(data: bytes) -> None:
    # libjpeg fills in what is missing without a word. The marker cannot occur inside coded data, but an embedded
    # thumbnail near the start has its own.
    if data.rfind(_END_MARKER, max(0, data.rfind(b"\xff\xd8\xff", 0, 2**17))) < 0:
        raise UnusableError("truncated: the compressed pixel data ends early")


def _ends_in_filler(image: np.ndarray) -> bool:
    """A cut stream that was given a new end marker decodes with its last rows at exactly half of full scale."""
    level = int(image[-1].flat[0])
    is_half_scale = level >= 128 and level.bit_count() == 1
    return bool(is_half_scale and (image[-1] == level).all() and (image[0] != level).any() and image.max() < 2 * level)


def _require_shape(found: tuple[int, ...], declared: tuple[int, ...]) -> None:
    if found != declared:
        raise UnusableError(f"damaged: the compressed image has shape {found}, but the header says {declared}")
