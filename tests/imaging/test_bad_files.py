"""A file that cannot be used gives its reason, quickly and in little memory."""

import struct
import sys
import tracemalloc
import zlib

import cv2
import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from monai_mvfusion.errors import ImageError
from monai_mvfusion.imaging import prepare_view, read_header, read_mammogram
from tests.imaging.samples import LOSSLESS, breast, dataset_of, save, write_dicom

GRAY = (breast() >> 4).astype(np.uint8)


def reason(path, read=read_mammogram):
    """Why `path` is refused. Finding out may take 40 MB at most."""
    tracemalloc.start()
    try:
        with pytest.raises(ImageError) as caught:
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 40e6
    finally:
        tracemalloc.stop()
    assert str(path.parent) not in caught.value.reason
    assert str(path) in str(caught.value)
    return caught.value.reason


def with_frame(path, syntax, change):
    dataset = dataset_of(syntax=syntax)
    dataset.PixelData = encapsulate([change(next(generate_frames(dataset.PixelData, number_of_frames=1)))])
    save(path, dataset)
    return path


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "empty"),
        (b"hi", "not an image"),
        (b"patient,label\n" * 50, "not an image"),
        (bytes(5000), "not an image"),
        (bytes(128) + b"DICM", "truncated"),
        (bytes(128) + b"DICM" + bytes(10**6), "zeros"),
        (b"\x89PNG and then nonsense", "damaged"),
    ],
    ids=range(7),
)
def test_not_an_image(tmp_path, content, expected):
    (tmp_path / "a.dcm").write_bytes(content)
    assert expected in reason(tmp_path / "a.dcm", read_header)


def test_missing_file_and_folder(tmp_path):
    assert "cannot be read" in reason(tmp_path / "gone")
    assert reason(tmp_path) == "not a file"


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
def test_truncated_dicom_still_says_whose_it_is(tmp_path, syntax):
    path = write_dicom(tmp_path / "a", syntax=syntax, PatientID="7")
    content = path.read_bytes()
    for length in (len(content) // 2, len(content) - 30):
        path.write_bytes(content[:length])
        assert read_header(path).patient == "7"
        assert "truncated" in reason(path)


def test_truncated_header(tmp_path):
    content = write_dicom(tmp_path / "a", PatientID="patient-7").read_bytes()
    (tmp_path / "a").write_bytes(content[: content.index(b"patient-7") + 3])
    assert "truncated" in reason(tmp_path / "a", read_header)


@pytest.mark.parametrize("syntax", [*LOSSLESS[4:], uid.JPEGExtended12Bit], ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"], ids=["cut", "cut and closed"])
def test_truncated_stream_in_a_whole_file(tmp_path, capfd, syntax, ending):
    path = with_frame(tmp_path / "a", syntax, lambda frame: frame[: len(frame) // 2] + ending)
    assert "truncated" in reason(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_truncated_picture(tmp_path, capfd, name):
    Image.fromarray(GRAY).save(tmp_path / name)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) * 9 // 10])
    assert "truncated" in reason(tmp_path / name)
    assert capfd.readouterr().err == ""


@given(syntax=st.sampled_from(LOSSLESS), place=st.integers(132, 700), byte=st.integers(0, 255))
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_byte_gives_a_view_or_an_image_error(tmp_path_factory, syntax, place, byte):
    path = write_dicom(tmp_path_factory.getbasetemp() / "damaged", breast((40, 32)), syntax=syntax)
    content = bytearray(path.read_bytes())
    content[place] = byte
    path.write_bytes(content)
    try:
        assert prepare_view(path, (16, 8)).levels.shape == (16, 8)
    except ImageError as error:
        assert error.reason


def test_too_many_pixels(tmp_path):
    png = bytearray(cv2.imencode(".png", GRAY)[1])
    png[16:24] = struct.pack(">LL", 50000, 50000)
    png[29:33] = struct.pack(">L", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    for path in (tmp_path / "a.png", write_dicom(tmp_path / "a.dcm", Rows=12001, Columns=10000)):
        assert read_header(path).excluded is None
        assert "120 megapixels" in reason(path) == read_header(path).refused
    assert read_header(write_dicom(tmp_path / "a.dcm", Rows=12000, Columns=10000)).refused is None


def test_too_many_bytes(tmp_path):
    with write_dicom(tmp_path / "a").open("r+b") as stream:
        stream.truncate(2**30 + 1)
    assert "1 GiB" in reason(tmp_path / "a")


@pytest.mark.parametrize(
    ("syntax", "marker", "skip", "size"),
    [
        (uid.JPEGLosslessSV1, b"\xff\xc3", 5, struct.pack(">HH", 60000, 60000)),
        (uid.JPEGLSLossless, b"\xff\xf7", 5, struct.pack(">HH", 60000, 60000)),
        (uid.JPEG2000Lossless, b"\xff\x51", 6, struct.pack(">LL", 60000, 60000)),
        (uid.JPEG2000Lossless, b"\xff\x51", 0, b"no"),
    ],
    ids=range(4),
)
def test_stream_that_contradicts_its_header(tmp_path, syntax, marker, skip, size):
    def enlarge(frame):
        start = frame.index(marker) + skip
        return frame[:start] + size + frame[start + len(size) :]

    assert "damaged" in reason(with_frame(tmp_path / "a", syntax, enlarge))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"pixels": np.full((9, 9), 7, np.uint16)}, "blank"),
        ({"WindowCenter": 9000, "WindowWidth": 10}, "blank: its window"),
        ({"Columns": 100}, "header implies"),
        ({"BitsAllocated": 12}, "12 bits"),
        ({"NumberOfFrames": 2}, "2 frames"),
    ],
)
def test_unusable_dicom(tmp_path, options, expected):
    assert expected in reason(write_dicom(tmp_path / "a", **options))


def test_unsupported_transfer_syntax(tmp_path):
    dataset = dataset_of(syntax=uid.JPEGLSLossless)
    dataset.file_meta.TransferSyntaxUID = uid.MPEG2MPML
    save(tmp_path / "a", dataset)
    assert uid.MPEG2MPML in reason(tmp_path / "a")


@pytest.mark.parametrize(
    ("name", "picture", "expected"),
    [
        ("a.png", Image.fromarray(np.dstack([GRAY, GRAY // 3, GRAY])), "colour"),
        ("a.jpg", Image.fromarray(GRAY).convert("CMYK"), "CMYK"),
        ("a.tif", Image.fromarray(np.where(GRAY, GRAY, np.nan).astype(np.float32)), "NaN"),
    ],
)
def test_unusable_picture(tmp_path, name, picture, expected):
    picture.save(tmp_path / name)
    assert expected in reason(tmp_path / name)


def test_a_volume_is_not_a_view(tmp_path):
    nibabel.save(nibabel.Nifti1Image(np.dstack([GRAY] * 5), np.eye(4)), tmp_path / "a.nii")
    assert "volume" in reason(tmp_path / "a.nii") == read_header(tmp_path / "a.nii").excluded


def test_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "itk", None)
    (tmp_path / "a.nrrd").write_bytes(b"NRRD0004\n")
    assert 'pip install "itk-io>=' in reason(tmp_path / "a.nrrd")
