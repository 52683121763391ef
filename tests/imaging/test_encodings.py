"""Every way of storing one image gives the same pixels."""

import cv2
import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid

from monai_mvfusion.errors import ImageError
from monai_mvfusion.imaging import prepare_view, read_header, read_mammogram
from tests.imaging.samples import LOSSLESS, NATIVE, breast, dataset_of, item, save, write_dicom


@given(
    seed=st.integers(0, 999),
    shape=st.tuples(st.integers(40, 70), st.integers(33, 40)),
    bits=st.sampled_from([8, 10, 12, 16]),
    signed=st.booleans(),
    photometric=st.sampled_from(["MONOCHROME1", "MONOCHROME2"]),
    window=st.booleans(),
)
def test_lossless_encodings_agree(tmp_path_factory, seed, shape, bits, signed, photometric, window):
    values = breast(shape, seed=seed).astype(int) * 2**bits // 4096
    values = 2**bits - 1 - values if photometric == "MONOCHROME1" else values
    values = (values - signed * 2 ** (bits - 1)).astype(f"{'i' if signed else 'u'}{1 if bits == 8 else 2}")
    tags = {"BitsStored": bits, "PhotometricInterpretation": photometric}
    if window:
        tags |= {"WindowCenter": 0 if signed else 2 ** (bits - 1), "WindowWidth": 2**bits}
    path = tmp_path_factory.getbasetemp() / "encoded"
    images = [read_mammogram(write_dicom(path, values, syntax=syntax, **tags)) for syntax in LOSSLESS]
    first_input = prepare_view(images[0], (32, 16)).levels
    for image in images:
        assert np.array_equal(image.stored, values)
        assert np.array_equal(image.pixels, images[0].pixels)
        assert np.array_equal(prepare_view(image, (32, 16)).levels, first_input)
    assert len({image.digest for image in images}) == 1


def test_digest_follows_the_pixels_alone(tmp_path):
    def digest(pixels, **tags):
        return read_mammogram(write_dicom(tmp_path / "a", pixels, **tags)).digest

    pixels = breast() >> 4
    touched = pixels.copy()
    touched[80, 3] += 1
    assert digest(pixels) == digest(pixels.astype(np.uint8), PatientID="other", WindowCenter=99, WindowWidth=99)
    assert len({digest(pixels), digest(touched), digest(pixels.reshape(128, 160))}) == 3


@pytest.mark.parametrize("syntax", NATIVE[:3])
@pytest.mark.parametrize("keep_meta", [False, True])
def test_no_preamble_or_file_meta(tmp_path, syntax, keep_meta):
    view = [item(CodeValue="R-10226")]
    dataset = dataset_of(syntax=syntax, PatientID="007", ViewCodeSequence=view)
    if not keep_meta:
        del dataset.file_meta
    pydicom.dcmwrite(tmp_path / "a", dataset, implicit_vr=syntax.is_implicit_VR, little_endian=syntax.is_little_endian)
    assert b"DICM" not in (tmp_path / "a").read_bytes()[:132]
    image = read_mammogram(tmp_path / "a")
    assert np.array_equal(image.stored, breast())
    assert (image.header.patient, image.view) == ("007", "MLO")


def test_lossy_12_bit_jpeg_keeps_its_depth(tmp_path):
    stored = read_mammogram(write_dicom(tmp_path / "a", syntax=uid.JPEGExtended12Bit)).stored
    assert np.abs(stored.astype(int) - breast()).mean() < 5


def test_bits_outside_bits_stored_are_dropped(tmp_path):
    overlay = np.uint16(0x8000) * (np.arange(128) % 7 == 0)
    assert np.array_equal(read_mammogram(write_dicom(tmp_path / "a", breast() | overlay)).stored, breast())
    assert np.array_equal(read_mammogram(write_dicom(tmp_path / "a", breast() << 4, HighBit=15)).stored, breast())


@pytest.mark.parametrize(("precision", "declared"), [(16, 12), (12, 16)])
def test_jpeg2000_precision_wins_over_bits_stored(tmp_path, precision, declared):
    pixels = breast() << (precision - 12)
    dataset = dataset_of(pixels, syntax=uid.JPEG2000Lossless, BitsStored=precision)
    dataset.BitsStored, dataset.HighBit = declared, declared - 1
    save(tmp_path / "a", dataset)
    image = read_mammogram(tmp_path / "a")
    assert np.array_equal(image.stored, pixels)
    assert image.pixels.max() == pytest.approx(1)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_16_bit_pictures_keep_their_depth(tmp_path, name, channels):
    planes = [breast()] * min(channels, 3) + [np.full((160, 128), 65535, np.uint16)] * (channels == 4)
    cv2.imwrite(str(tmp_path / name), np.dstack(planes))
    assert np.array_equal(read_mammogram(tmp_path / name).stored, breast())


@pytest.mark.parametrize(
    ("name", "mode"), [("a.png", "P"), ("a.png", "LA"), ("a.tif", "P"), ("a.jpg", "RGB"), ("a.jpg", "L")]
)
def test_gray_saved_in_other_modes(tmp_path, name, mode):
    gray = Image.fromarray((breast() >> 4).astype(np.uint8))
    gray.save(tmp_path / "plain.png")
    (gray.convert("RGB").quantize() if mode == "P" else gray.convert(mode)).save(tmp_path / name, quality=98)
    difference = read_mammogram(tmp_path / name).pixels - read_mammogram(tmp_path / "plain.png").pixels
    assert np.abs(difference).mean() < 0.01


def test_transparent_pixels_are_black(tmp_path):
    gray = (breast() >> 4).astype(np.uint8)
    Image.fromarray(np.dstack([np.where(gray, gray, 255), np.uint8(255) * (gray > 0)])).save(tmp_path / "a.png")
    assert np.array_equal(read_mammogram(tmp_path / "a.png").stored, gray)


def test_tiff_variants(tmp_path):
    path = tmp_path / "a.tif"
    path.write_bytes(imagecodecs.tiff_encode(4095 - breast(), photometric="miniswhite"))
    assert np.corrcoef(read_mammogram(path).pixels.ravel(), breast().ravel())[0, 1] > 0.999
    planes = np.stack([(breast() >> 4).astype(np.uint8)] * 3)
    path.write_bytes(imagecodecs.tiff_encode(planes, photometric="rgb", planarconfig="separate"))
    assert np.array_equal(read_mammogram(path).stored, planes[0])
    page = Image.fromarray(breast())
    page.save(path, save_all=True, append_images=[page.resize((16, 20))])
    assert np.array_equal(read_mammogram(path).stored, breast())
    page.save(path, save_all=True, append_images=[page])
    assert "stack" in read_header(path).excluded


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_as_viewers_do(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray((breast() >> 4).astype(np.uint8)).save(tmp_path / name, exif=exif)
    shown = cv2.imread(str(tmp_path / name), cv2.IMREAD_GRAYSCALE) if name != "a.tif" else None
    if shown is None:
        with Image.open(tmp_path / name) as picture, (tmp_path / name).open("rb") as stream:
            shown = np.asarray(type(picture)(stream))
    image = read_mammogram(tmp_path / name)
    assert (image.header.rows, image.header.columns) == shown.shape
    assert np.abs(image.stored.astype(int) - shown).max() <= 1


@pytest.mark.parametrize(
    "pixels", [breast() / np.float32(4096), breast() - np.float32(1000), breast() * np.int32(5000)]
)
def test_float_and_wide_pixels(tmp_path, pixels):
    Image.fromarray(pixels).save(tmp_path / "a.tif")
    expected = read_mammogram(write_dicom(tmp_path / "a.dcm")).pixels
    np.testing.assert_allclose(read_mammogram(tmp_path / "a.tif").pixels, expected, atol=1e-3)


def test_float_dicom_keeps_its_window(tmp_path):
    pixels = breast() / np.float32(8) - np.float32(3.3)
    dataset = dataset_of(pixels, WindowCenter=200, WindowWidth=300, VOILUTFunction="LINEAR_EXACT")
    dataset.FloatPixelData = dataset.pop("PixelData").value
    save(tmp_path / "a", dataset)
    np.testing.assert_allclose(read_mammogram(tmp_path / "a").pixels, ((pixels - 50) / 300).clip(0, 1), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "array", "affine"),
    [
        ("itk.nii.gz", breast().T, np.diag([-0.1, -0.1, 1, 1])),
        ("dcm2niix.nii", breast()[::-1].T[..., None], None),
        ("rows_reversed.nii", breast()[::-1].T[..., None], np.diag([-0.1, 0.1, 1, 1])),
        ("canonical.nii", breast()[::-1, ::-1].T, nibabel.affines.from_matvec(np.eye(3), [-127, -159, 0])),
        ("by_hand.nii", breast().T.astype(float), np.eye(4)),
        ("sagittal.nii", breast().T[..., None], np.eye(4)[[2, 0, 1, 3]]),
        ("sagittal_reversed.nii", breast()[::-1].T[..., None], np.diag([1.0, -1, 1, 1])[[2, 0, 1, 3]]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nifti_is_laid_out_like_its_dicom(tmp_path, name, array, affine):
    nibabel.save(nibabel.Nifti1Image(array, affine), tmp_path / name)
    image = read_mammogram(tmp_path / name)
    assert (image.header.format, image.header.rows, image.header.columns) == ("NIfTI", 160, 128)
    assert np.array_equal(image.stored, breast())


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha", "a.nii.gz"])
def test_files_converted_by_itk(tmp_path, name):
    itk = pytest.importorskip("itk")
    source, converted = write_dicom(tmp_path / "a.dcm"), tmp_path / name
    itk.imwrite(itk.imread(str(source)), str(converted))
    assert np.array_equal(read_mammogram(converted).pixels, read_mammogram(source).pixels)
    for content in (converted.read_bytes()[:9000], b"not an image"):
        converted.write_bytes(content)
        with pytest.raises(ImageError, match=r"truncated|not an image"):
            read_mammogram(converted)
