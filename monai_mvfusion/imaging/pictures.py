"""PNG, JPEG and TIFF files, at their full depth. Pillow reads the headers and imagecodecs the pixels."""

from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import cv2
import imagecodecs
import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from monai_mvfusion.imaging.codecs import decode_jpeg
from monai_mvfusion.imaging.grayscale import Grayscale
from monai_mvfusion.imaging.header import Header, Opened, UnusableError, size_refusal
from monai_mvfusion.imaging.sampling import sample_grid

# Used directly, because Image.open applies a size limit of its own.
_READERS: dict[tuple[bytes, ...], Any] = {
    (b"\x89PNG",): PngImagePlugin.PngImageFile,
    (b"\xff\xd8\xff",): JpegImagePlugin.JpegImageFile,
    (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"): TiffImagePlugin.TiffImageFile,
}
# EXIF orientation -> whether to mirror, then anticlockwise quarter turns.
_EXIF_STEPS = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}
_WHITE_IS_ZERO = 0
_COLOURED_SHARE = 0.1


def open_picture(path: Path, stream: BinaryIO, start: bytes, file_bytes: int) -> Opened | None:
    reader = next((reader for signatures, reader in _READERS.items() if start.startswith(signatures)), None)
    if reader is None:
        return None
    stream.seek(0)
    picture = reader(stream)
    if picture.format == "TIFF":
        exif = picture.tag_v2
        columns, rows = exif[TiffImagePlugin.IMAGEWIDTH], exif[TiffImagePlugin.IMAGELENGTH]
    else:
        exif, (columns, rows) = Image.Exif(), picture.size
        exif.load(picture.info.get("exif", b""))
    mirror, turns = _EXIF_STEPS.get(exif.get(ExifTags.Base.Orientation), (False, 0))
    header = Header(
        path=path,
        format=picture.format,
        rows=columns if turns % 2 else rows,
        columns=rows if turns % 2 else columns,
        excluded="stack of several images" if _is_stack(picture) else None,
        refused=size_refusal(rows, columns, file_bytes),
    )
    return Opened(header, None if header.excluded else partial(_decode, stream, picture, mirror, turns))


def _is_stack(picture: Any) -> bool:
    """Whether a second page has the first one's size. A smaller one is a thumbnail."""
    if not getattr(picture, "is_animated", False):
        return False
    if picture.format != "TIFF":
        return True
    size = picture.size
    picture.seek(1)
    same = picture.size == size
    picture.seek(0)
    return bool(same)


def _decode(stream: BinaryIO, picture: Any, mirror: bool, turns: int) -> tuple[np.ndarray, Grayscale]:
    if picture.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I", "F") and not picture.mode.startswith("I;16"):
        raise UnusableError(f"unsupported: {picture.format} pixel mode {picture.mode}; save it as grayscale")
    stream.seek(0)
    data, inverted = stream.read(), False
    if picture.format == "JPEG":
        image = decode_jpeg(data, (picture.height, picture.width, *([3] if picture.mode == "RGB" else [])))
    elif picture.format == "PNG":
        if b"IEND" not in data[len(data) // 2 :]:
            raise UnusableError("truncated: the PNG data ends early")
        image = imagecodecs.png_decode(data)
    else:
        image = imagecodecs.tiff_decode(data)
        inverted = picture.tag_v2.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO
        if picture.mode == "P":
            image = np.array(picture.tag_v2[TiffImagePlugin.COLORMAP], np.uint16).reshape(3, -1).T[image]
        elif image.ndim == 3 and picture.tag_v2.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2:
            image = np.moveaxis(image, 0, -1)
    gray = image if image.ndim == 2 else _to_gray(image)
    gray = gray.astype(np.uint8) if gray.dtype == bool else gray
    return np.rot90(gray[:, ::-1] if mirror else gray, turns), Grayscale(inverted=inverted)


def _to_gray(image: np.ndarray) -> np.ndarray:
    """Gray saved with colour or alpha channels. A few coloured marks are tolerated; transparent pixels turn black."""
    gray = image[..., 0]
    if image.shape[2] >= 3:
        sample = np.stack([sample_grid(image[..., channel]) for channel in range(3)]).astype(np.float32)
        if (np.ptp(sample, axis=0) > sample.max() / 8).mean() > _COLOURED_SHARE:
            raise UnusableError("colour picture, not a grayscale mammogram")
        gray = cv2.cvtColor(np.ascontiguousarray(image[..., :3]), cv2.COLOR_RGB2GRAY)
    return np.where(image[..., -1] == 0, 0, gray) if image.shape[2] in (2, 4) else gray
