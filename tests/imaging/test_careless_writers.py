"""Files that bend the standard but hold a whole image are read. Their damaged look-alikes are not."""

import struct

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import generate_frames

from monai_mvfusion.errors import ImageError
from monai_mvfusion.imaging import read_header, read_mammogram
from tests.imaging.samples import LOSSLESS, breast, dataset_of, item, save, write_dicom

COMPRESSED = LOSSLESS[4:]
SIGNED = breast().astype(np.int16) - 2000
DELIMITER = b"\xfe\xff\xdd\xe0\0\0\0\0"
PIXEL_DATA = b"\xe0\x7f\x10\0OB\0\0"


def keyword(syntax):
    return syntax.keyword


@pytest.mark.parametrize("syntax", [*LOSSLESS[:4], uid.JPEGLosslessSV1, uid.JPEG2000Lossless], ids=keyword)
@pytest.mark.parametrize("high_bit", [13, 15])
def test_signed_14_bits_whatever_the_high_bit_says(tmp_path, syntax, high_bit):
    path = write_dicom(tmp_path / "a", SIGNED, syntax=syntax, BitsStored=14, HighBit=high_bit)
    assert np.array_equal(read_mammogram(path).stored, SIGNED)


def test_signed_values_in_the_high_bits_are_shifted_down(tmp_path):
    path = write_dicom(tmp_path / "a", SIGNED << 3, BitsStored=13, HighBit=15)
    assert np.array_equal(read_mammogram(path).stored, SIGNED)


@pytest.mark.parametrize("bits_stored", [12, 14, 16])
@pytest.mark.parametrize("representation", [0, 1])
@pytest.mark.parametrize("signed_stream", [False, True])
def test_jpeg2000_that_disagrees_with_its_header_reads_as_in_pydicom(
    tmp_path, bits_stored, representation, signed_stream
):
    pixels = SIGNED if signed_stream else SIGNED.view(np.uint16) & 0x3FFF
    dataset = dataset_of(pixels, syntax=uid.JPEG2000Lossless, BitsStored=14)
    dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation = bits_stored, bits_stored - 1, representation
    save(tmp_path / "a", dataset)
    stored = read_mammogram(tmp_path / "a").stored
    assert np.array_equal(stored, SIGNED if representation else SIGNED.view(np.uint16) & 0x3FFF)
    if signed_stream and representation:
        assert np.array_equal(stored, pydicom.dcmread(tmp_path / "a").pixel_array)


def test_signed_jpeg_ls_of_fewer_bits_than_stated(tmp_path):
    values = (breast() >> 5).astype(np.int8) - 50
    dataset = dataset_of(values, syntax=uid.JPEGLSLossless)
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit = 16, 16, 15
    save(tmp_path / "a", dataset)
    assert np.array_equal(read_mammogram(tmp_path / "a").stored, values)


@pytest.mark.parametrize("syntax", COMPRESSED, ids=keyword)
def test_a_whole_stream_needs_no_closing_delimiter(tmp_path, syntax):
    path = write_dicom(tmp_path / "a", syntax=syntax)
    content = path.read_bytes().removesuffix(DELIMITER)
    trailing_padding = b"\xfc\xff\xfc\xffOB\0\0\2\0\0\0\0\0"
    for ending in (b"", bytes(1), bytes(8), bytes(999), DELIMITER[:4], b"\xfe\xff\x0d\xe0\0\0\0\0", trailing_padding):
        path.write_bytes(content + ending)
        assert np.array_equal(read_mammogram(path).stored, breast())
    for cut in (content[:-3000], content[:-3000] + bytes(3008)):
        path.write_bytes(cut)
        with pytest.raises(ImageError, match="truncated"):
            read_mammogram(path)


@pytest.mark.parametrize("syntax", COMPRESSED[1:], ids=keyword)
def test_fragments_that_are_wrapped_wrongly(tmp_path, syntax):
    path = write_dicom(tmp_path / "a", syntax=syntax)
    head = path.read_bytes().partition(PIXEL_DATA)[0] + PIXEL_DATA
    frame = next(generate_frames(pydicom.dcmread(path).PixelData, number_of_frames=1))
    undefined, offset_table = b"\xff" * 4, b"\xfe\xff\0\xe0\0\0\0\0"

    def fragment(length):
        return offset_table[:4] + struct.pack("<L", length) + frame

    for pixel_data in (
        struct.pack("<L", 16 + len(frame)) + offset_table + fragment(len(frame)),
        undefined + fragment(len(frame)) + DELIMITER,
        undefined + offset_table + fragment(len(frame) + 2),
    ):
        path.write_bytes(head + pixel_data)
        assert np.array_equal(read_mammogram(path).stored, breast())


@pytest.mark.parametrize("syntax", LOSSLESS[:4], ids=keyword)
@pytest.mark.parametrize(
    "padding",
    [bytes(2), bytes(range(200)), bytes(1600), b"\xff" * 5000, bytes(breast().nbytes)],
    ids=["a pixel", "a few stray bytes", "five columns' worth", "filler that is not zero", "a second image's worth"],
)
def test_padding_after_the_pixels_is_ignored(tmp_path, syntax, padding):
    dataset = dataset_of(syntax=syntax)
    dataset.PixelData += padding
    save(tmp_path / "a", dataset)
    assert np.array_equal(read_mammogram(tmp_path / "a").stored, breast())


@pytest.mark.parametrize(
    "tags",
    [{"Columns": 127}, {"Columns": 120}, {"Rows": 100}, {"BitsAllocated": 8}, {"Rows": 8, "Columns": 8}],
    ids=str,
)
def test_a_wrong_size_is_not_taken_for_padding(tmp_path, tags):
    assert not breast()[150:].any()  # So what is left over by the first two is all zeros.
    with pytest.raises(ImageError, match="header implies"):
        read_mammogram(write_dicom(tmp_path / "a", **tags))


@pytest.mark.parametrize("implicit_items", [False, True])
@pytest.mark.parametrize("undefined_length", [False, True])
def test_a_sequence_of_vr_un(tmp_path, implicit_items, undefined_length):
    view = item(CodeValue="R-10242", ViewModifierCodeSequence=[item(CodeValue="R-102D7")])
    tag = b"\x54\0\x20\x02"

    def split(syntax):
        """The file before the sequence, the sequence's items, and the rest."""
        before, _, rest = (
            write_dicom(tmp_path / "a", syntax=syntax, ViewCodeSequence=[view]).read_bytes().partition(tag)
        )
        rest = rest.removeprefix(b"SQ\0\0")
        end = 4 + int.from_bytes(rest[:4], "little")
        return before, rest[4:end], rest[end:]

    before, items, after = split(uid.ExplicitVRLittleEndian)
    items = split(uid.ImplicitVRLittleEndian)[1] if implicit_items else items
    value = b"\xff" * 4 + items + DELIMITER if undefined_length else struct.pack("<L", len(items)) + items
    (tmp_path / "a").write_bytes(before + tag + b"UN\0\0" + value + after)
    header = read_header(tmp_path / "a")
    assert (header.view, header.excluded) == ("CC", "spot compression view")


@pytest.mark.filterwarnings("error")
def test_implicit_vr_under_an_explicit_transfer_syntax(tmp_path):
    dataset = dataset_of(PatientID="7")
    dataset.preamble = bytes(128)
    pydicom.dcmwrite(tmp_path / "a", dataset, implicit_vr=True, little_endian=True, force_encoding=True)
    image = read_mammogram(tmp_path / "a")
    assert image.header.patient == "7"
    assert np.array_equal(image.stored, breast())
