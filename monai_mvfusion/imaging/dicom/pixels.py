"""A DICOM file's stored values, in any transfer syntax, and its instructions for showing them."""

import io
import struct

import numpy as np
from pydicom import uid

from monai_mvfusion.imaging import codecs
from monai_mvfusion.imaging.dicom.tags import PIXEL_DATA, UNDEFINED_LENGTH, DicomFile, Tags
from monai_mvfusion.imaging.grayscale import Grayscale, Lut, Window
from monai_mvfusion.imaging.header import UnusableError

_TRUNCATED = "truncated: the file ends inside its pixel data"
_ITEM, _SEQUENCE_END = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"


def decode_dicom(file: DicomFile) -> tuple[np.ndarray, Grayscale]:
    tags = file.tags
    shape = tags.word("Rows") or 0, tags.word("Columns") or 0
    allocated = tags.word("BitsAllocated") or 0
    if allocated not in (8, 16, 32, 64):
        raise UnusableError(f"unsupported: {allocated} bits allocated to a pixel")
    dtype = np.dtype(f"{tags.byte_order}{'u' if file.pixel_tag == PIXEL_DATA else 'f'}{allocated // 8}")
    bits, signed = tags.word("BitsStored") or allocated, tags.word("PixelRepresentation") == 1
    if file.pixel_length != UNDEFINED_LENGTH:
        stored = _read_native(file, shape, dtype)
    elif file.syntax in uid.JPEG2000TransferSyntaxes:
        # Where the stream's precision and BitsStored differ, the stream is right (PS3.5 8.2.4).
        stored, bits = codecs.decode_jpeg2000(_read_frame(file), shape)
    elif file.syntax in uid.JPEGTransferSyntaxes or file.syntax in uid.JPEGLSTransferSyntaxes:
        jpeg_ls = file.syntax in uid.JPEGLSTransferSyntaxes
        stored = codecs.decode_jpeg(_read_frame(file), shape, jpeg_ls=jpeg_ls, signed=signed)
    elif file.syntax == uid.RLELossless:
        stored = codecs.decode_rle(_read_frame(file), shape, dtype)
    else:
        raise UnusableError(f"unsupported: transfer syntax {file.syntax or 'not stated'} for compressed pixel data")
    if stored.dtype.kind != "f":
        stored = _keep_stored_bits(stored, bits, tags.word("HighBit") or 0, signed=signed)
    return stored, _read_grayscale(tags, signed=signed)


def _read_native(file: DicomFile, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    needed = shape[0] * shape[1] * dtype.itemsize
    if file.pixel_length < needed or file.pixel_length > needed + max(2, needed // 100):
        raise UnusableError(f"damaged: {file.pixel_length:,} bytes of pixel data, where the header implies {needed:,}")
    stored = np.empty(shape, dtype)
    if file.pixel_stream(needed).readinto(stored.view(np.uint8)) < needed:  # type: ignore[attr-defined]
        raise UnusableError(_TRUNCATED)
    return stored.astype(dtype.newbyteorder("="), copy=False)


def _read_frame(file: DicomFile) -> bytes:
    """The only frame: all the fragments that follow the offset table."""
    stream, fragments = file.stream, []
    end = stream.seek(0, io.SEEK_END)
    stream.seek(file.pixel_offset)
    while (start := stream.read(8))[:4] != _SEQUENCE_END:
        if len(start) < 8:
            raise UnusableError(_TRUNCATED)
        tag, length = struct.unpack("<4sL", start)
        if tag != _ITEM:
            raise UnusableError("damaged: the fragments of the compressed pixel data are malformed")
        if stream.tell() + length > end:
            raise UnusableError(_TRUNCATED)
        fragments.append(stream.read(length))
    return b"".join(fragments[1:])


def _keep_stored_bits(stored: np.ndarray, bits: int, high_bit: int, *, signed: bool) -> np.ndarray:
    """Drop the bits that old files use for overlays, and extend the sign."""
    width = 8 * stored.itemsize
    stored, spare = stored.view(f"u{stored.itemsize}"), max(0, width - bits)
    if spare and stored.max() >> bits:
        if bits <= high_bit < width:
            stored = stored >> (high_bit + 1 - bits)
        stored = stored & (2**bits - 1)
    return (stored << spare).view(f"i{stored.itemsize}") >> spare if signed else stored


def _read_grayscale(tags: Tags, *, signed: bool) -> Grayscale:
    rescale = next(iter(tags.macro("PixelValueTransformationSequence")), tags)
    slope, intercept = rescale.number("RescaleSlope") or 1.0, rescale.number("RescaleIntercept") or 0.0
    modality_lut = _first_lut(tags.items("ModalityLUTSequence"), signed=signed, to_unit=False)
    holders = [*tags.macro("FrameVOILUTSequence"), tags]
    voi_luts = [item for holder in holders for item in holder.items("VOILUTSequence")]
    can_be_negative = modality_lut is None and (signed or intercept < 0 or slope < 0)
    ends = (tags.word(keyword, signed=signed) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit"))
    padding = [end for end in ends if end is not None]
    return Grayscale(
        slope=slope,
        intercept=intercept,
        modality_lut=modality_lut,
        voi=_first_lut(voi_luts, signed=can_be_negative, to_unit=True) or _first_window(holders),
        inverted=tags.code("PhotometricInterpretation") == "MONOCHROME1",
        padding=(min(padding), max(padding)) if padding else None,
    )


def _first_window(holders: list[Tags]) -> Window | None:
    for holder in holders:
        center, width = holder.number("WindowCenter"), holder.number("WindowWidth")
        if center is not None and width is not None and width > 0:
            return Window(center, width, holder.code("VOILUTFunction") or "LINEAR")
    return None


def _first_lut(items: list[Tags], *, signed: bool, to_unit: bool) -> Lut | None:
    for item in items:
        descriptor, entries = item.words("LUTDescriptor"), item.words("LUTData")
        if len(descriptor) != 3 or not entries.any():
            continue
        count, first, bits = int(descriptor[0]) or 2**16, int(descriptor[1]), int(descriptor[2])
        if bits == 8 and len(entries) == (count + 1) // 2:
            entries = entries.astype("<u2").view(np.uint8)
        if len(entries) < count:
            continue
        entries = entries[:count].astype(np.float64)
        if to_unit:
            # Some writers declare 16 bits for 12-bit entries, or the reverse.
            used = int(entries.max()).bit_length()
            entries /= 2 ** (bits if used <= bits < used + 4 else max(used, 1)) - 1
        return Lut(first - 2**16 if signed and first >= 2**15 else first, entries)
    return None
