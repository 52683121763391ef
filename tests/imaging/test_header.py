"""View, side and kind, from the header alone."""

import pickle
import subprocess
import sys

import pytest
from pydicom import uid
from pydicom.sr.codedict import codes

from monai_mvfusion.imaging import read_header, read_mammogram
from tests.imaging.samples import NATIVE, breast, dataset_of, item, save, write_dicom

SMALL = breast((8, 8))
CAPTURE = uid.SecondaryCaptureImageStorage
TOMOSYNTHESIS = uid.BreastTomosynthesisImageStorage


@pytest.fixture
def header(tmp_path):
    return lambda **tags: read_header(write_dicom(tmp_path / "a", SMALL, **tags))


def coded(value, meaning="", **more):
    return [item(CodeValue=value, CodeMeaning=meaning, **more)]


@pytest.mark.parametrize("syntax", NATIVE)
@pytest.mark.parametrize("undefined_length", [False, True])
def test_identity(tmp_path, syntax, undefined_length):
    dataset = dataset_of(
        syntax=syntax,
        SpecificCharacterSet="ISO_IR 192",
        PatientID="007 Łucja",
        StudyInstanceUID="1.2",
        SeriesInstanceUID="1.2.3",
        AccessionNumber="A1",
        StudyDate="20200102",
        InstanceNumber=4,
        Manufacturer="ACME",
        ImageLaterality="R",
        ViewCodeSequence=coded("399162004", ViewModifierCodeSequence=coded("399209000")),
    )
    dataset["ViewCodeSequence"].is_undefined_length = undefined_length
    dataset.ViewCodeSequence[0].ViewModifierCodeSequence[0].is_undefined_length_sequence_item = undefined_length
    save(tmp_path / "a", dataset)
    found = read_header(str(tmp_path / "a"))
    assert (found.patient, found.study, found.series, found.accession) == ("007 Łucja", "1.2", "1.2.3", "A1")
    assert (found.instance, found.instance_number, found.manufacturer) == ("1.2.3.4.5", 4, "ACME")
    assert (found.view, found.laterality, found.implant_displaced, found.excluded) == ("CC", "R", True, None)
    assert (found.format, found.rows, found.columns, found.study_date) == ("DICOM", 160, 128, "20200102")
    assert pickle.loads(pickle.dumps(found)) == found


@pytest.mark.filterwarnings("ignore:Failed to decode")
def test_malformed_values_neither_stop_the_reading_nor_merge_patients(tmp_path):
    path = write_dicom(tmp_path / "a", SMALL, SpecificCharacterSet="ISO_IR 192", PatientID="MXller", InstanceNumber=77)
    content, patients = path.read_bytes().replace(b"IS\x02\x0077", b"IS\x02\x00--"), set()
    for name in ("Müller", "Möller"):
        path.write_bytes(content.replace(b"MXller", name.encode("latin-1")))
        patients.add(read_header(path).patient)
    assert patients == {"Müller", "Möller"}
    assert read_header(path).instance_number is None


@pytest.mark.parametrize(
    ("tags", "view"),
    [
        ({"ViewCodeSequence": coded("R-10242"), "ViewPosition": "MLO"}, "CC"),
        ({"ViewCodeSequence": coded("399368009")}, "MLO"),
        ({"ViewCodeSequence": coded("R-1024A"), "ViewPosition": "CC"}, "XCCL"),
        ({"ViewCodeSequence": coded("local", "Medio-Lateral Oblique")}, "MLO"),
        ({"ViewPosition": "MLO", "SeriesDescription": "L CC"}, "MLO"),
        ({"ViewPosition": "RMLO"}, "MLO"),
        ({"ViewPosition": "ML"}, "ML"),
        ({"ViewPosition": "LM"}, "LM"),
        ({"ViewPosition": "LMO"}, "LMO"),
        ({"ViewPosition": "AT", "SeriesDescription": "MLO"}, "AT"),
        ({"SeriesDescription": "Mammo l_cc"}, "CC"),
        ({"SeriesDescription": "LML"}, "ML"),
        ({"SeriesDescription": "R XCCL"}, "XCCL"),
        ({"SeriesDescription": "cranio-caudal exaggerated laterally"}, "XCC"),
        ({"SeriesDescription": "CC and MLO"}, None),
        ({"SeriesDescription": "Accessory image"}, None),
    ],
)
def test_view(header, tags, view):
    found = header(**tags)
    assert (found.view, found.excluded) == (view, None)


def test_every_standard_view_code_has_its_own_name(header):
    names = [header(ViewCodeSequence=coded(code.value)).view for code in codes.cid4014.concepts.values()]
    assert None not in names
    assert len(set(names)) == len(names)


@pytest.mark.parametrize(
    ("tags", "side"),
    [
        ({"ImageLaterality": "L", "Laterality": "R"}, "L"),
        ({"ImageLaterality": "U", "Laterality": "R", "SeriesDescription": "L CC"}, "R"),
        ({"SharedFunctionalGroupsSequence": [item(FrameAnatomySequence=[item(FrameLaterality="R")])]}, "R"),
        ({"SeriesDescription": "LMLO"}, "L"),
        ({"SeriesDescription": "L CC, R CC"}, None),
        ({"ImageLaterality": "B", "Laterality": "L"}, None),
    ],
)
def test_side(header, tags, side):
    assert header(**tags).laterality == side


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"PresentationIntentType": "FOR PROCESSING"}, "FOR PROCESSING"),
        ({"SOPClassUID": uid.DigitalMammographyXRayImageStorageForProcessing}, "FOR PROCESSING"),
        ({"ViewCodeSequence": coded("R-10242", ViewModifierCodeSequence=coded("R-102D7"))}, "spot"),
        ({"ViewModifierCodeSequence": coded("399163009")}, "magnified"),
        ({"ViewModifierCodeSequence": coded("local", "Magnification")}, "magnified"),
        ({"ViewModifierCodeSequence": coded(codes.cid4015.RolledLateral.value)}, "rolled"),
        ({"PaddleDescription": "7.5cm SPOT"}, "spot"),
        ({"PaddleDescription": "10CM MAG"}, "magnified"),
        ({"ViewPosition": "LMCC"}, "magnified"),
        ({"EstimatedRadiographicMagnificationFactor": 1.8}, "magnified"),
        ({"ViewCodeSequence": coded("G-8310")}, "specimen"),
        ({"ImageLaterality": "B"}, "both breasts"),
        ({"SOPClassUID": TOMOSYNTHESIS, "NumberOfFrames": 50}, "tomosynthesis volume"),
        ({"ImageType": ["DERIVED", "PRIMARY", "TOMOSYNTHESIS"]}, "tomosynthesis slice"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "TOMO_PROJ"]}, "projection"),
        ({"SOPClassUID": CAPTURE, "SeriesDescription": "L CC Tomosynthesis Projection"}, "Secondary Capture"),
        ({"ImageType": ["DERIVED", "PRIMARY", "PREFIRE"]}, "biopsy"),
        ({"ImageType": ["DERIVED", "PRIMARY", "POST_CONTRAST", "SUBTRACTION"]}, "contrast"),
        ({"Modality": "SR"}, "report"),
        ({"Modality": "US"}, "modality US"),
        ({"Modality": "DX", "BodyPartExamined": "CHEST"}, "CHEST"),
        ({"SOPClassUID": uid.MediaStorageDirectoryStorage}, "DICOMDIR"),
        ({"SamplesPerPixel": 3, "PhotometricInterpretation": "RGB"}, "colour"),
        ({"Rows": 0}, "no pixel data"),
        ({"SeriesDescription": "ROI mask images"}, "crop or mask"),
        ({"PatientID": "Mass-Training_P_99999_LEFT_CC_1"}, "crop or mask"),
    ],
)
def test_excluded(header, tags, reason):
    found = header(**tags)
    assert reason in found.excluded
    assert found.raw == (reason == "FOR PROCESSING")


@pytest.mark.parametrize(
    ("tags", "synthetic"),
    [
        ({"ImageType": ["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "GENERATED_2D"]}, True),
        ({"ImageType": ["DERIVED", "PRIMARY", "INSIGHT_2D"]}, True),
        ({"SeriesDescription": "R MLO C-View"}, True),
        ({"SOPClassUID": TOMOSYNTHESIS, "NumberOfFrames": 1}, True),
        ({"SeriesDescription": "CC view"}, False),
        ({"SeriesDescription": "L CC Combo Tomo", "PaddleDescription": "24x30 FAST"}, False),
        ({"SOPClassUID": CAPTURE, "Modality": "RG", "BodyPartExamined": "BREAST"}, False),
        ({"ViewModifierCodeSequence": coded(codes.cid4015.NippleInProfile.value)}, False),
    ],
)
def test_kept(header, tags, synthetic):
    found = header(**tags)
    assert (found.excluded, found.synthetic) == (None, synthetic)


def test_hologic_projections_are_known_by_their_private_block(tmp_path):
    dataset = dataset_of(SMALL, SOPClassUID=CAPTURE)
    dataset.private_block(0x7E01, "HOLOGIC, Inc.", create=True)
    save(tmp_path / "a", dataset)
    assert "tomosynthesis" in read_header(tmp_path / "a").excluded


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_vindr_file_with_no_class_or_patient(tmp_path):
    path = write_dicom(tmp_path / "a.dicom", SOPClassUID=None, Modality=None, StudyInstanceUID="0a1b2c")
    found = read_mammogram(path).header
    assert (found.excluded, found.patient, found.study, found.quarter_turns) == (None, None, "0a1b2c", None)


def test_cbis_film(header):
    found = header(SOPClassUID=CAPTURE, PatientID="Calc-Test_P_99999_RIGHT_CC", PatientOrientation="MLO")
    assert (found.view, found.laterality, found.excluded, found.quarter_turns) == ("MLO", "R", None, None)


def test_acquisition_times_sort(header):
    stamps = [
        header().acquired,
        header(StudyDate="20200102").acquired,
        header(StudyDate="20200102", StudyTime="23", ContentTime="0930").acquired,
        header(StudyDate="20300102", AcquisitionDate="20200102", AcquisitionTime="093000.5").acquired,
        header(AcquisitionDateTime="20200102093001+0100").acquired,
    ]
    assert stamps[0] == ""
    assert stamps == sorted(set(stamps))


def test_reading_needs_neither_torch_nor_monai():
    code = "import sys, monai_mvfusion.reports.preview; sys.exit('torch' in sys.modules or 'monai' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_quality_control_image_is_no_breast(header):
    assert header(QualityControlImage="YES").excluded == "quality control image, not a patient's"
    assert header(QualityControlImage="NO").excluded is None
