"""Which of a view's images is used: the standard one, however late its rivals were taken."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import FileMetaDataset, uid
from pydicom.sr.codedict import codes

from monai_mvfusion.cohort.index import find_breasts
from monai_mvfusion.cohort.pairing import pair_headers
from monai_mvfusion.imaging import read_header
from tests.cohort.archive import assert_every_file_is_listed_once, dicom, pairs, reasons, study
from tests.imaging.samples import breast, item, save, write_dicom

PIXELS = breast((40, 32))
STANDARD = {
    "PatientID": "A",
    "StudyInstanceUID": "1.1",
    "SOPInstanceUID": "1.1.1",
    "ImageLaterality": "L",
    "ViewPosition": "CC",
    "ImageType": ["ORIGINAL", "PRIMARY", ""],
    "AcquisitionDateTime": "20200102090000",
}
LATER = {"AcquisitionDateTime": "20200102093000", "SOPInstanceUID": "1.1.2", "InstanceNumber": 9}
CT, TOMOSYNTHESIS = uid.CTImageStorage, uid.BreastTomosynthesisImageStorage
REJECTION_TITLES = [
    codes.cid7010.RejectedForQualityReasons,
    codes.cid7010.RejectedForPatientSafetyReasons,
    codes.cid7010.IncorrectModalityWorklistEntry,
    codes.cid7010.DataRetentionPolicyExpired,
]


def typed(*terms):
    return {"ImageType": ["ORIGINAL", "PRIMARY", *terms]}


def coded(code):
    return [item(CodeValue=code.value, CodingSchemeDesignator=code.scheme_designator)]


def reference(instance, sop_class=uid.DigitalMammographyXRayImageStorageForPresentation):
    return [item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=instance)]


def modified(name):
    return {
        "ViewCodeSequence": [item(CodeValue="R-10242", ViewModifierCodeSequence=coded(codes.cid4015.concepts[name]))]
    }


# What happens to each rival when it is the only image: never used, used with a doubt, or used.
SKIPPED = [
    *map(typed, ["STEREO_SCOUT", "STEREO_MINUS", "STEREO_PLUS", "TOMO_SCOUT", "TOMO_PROJ", "TOMOSYNTHESIS"]),
    *(typed(step + end) for step in ("PREFIRE", "POSTFIRE", "POSTBIOPSY", "POSTMARKER") for end in ("", "_PLUS")),
    *(typed("POST_CONTRAST", *terms) for terms in (["ADDITION"], ["SUBTRACTION"], ["", "HIGH_ENERGY"])),
    *map(typed, ["TOMO", "VOLUME", "INSIGHT_3D"]),
    *map(modified, ["AxillaryTail", "Cleavage", "Magnification", "SpotCompression", "Tangential"]),
    *(modified(f"Rolled{way}") for way in ("Inferior", "Lateral", "Medial", "Superior")),
    {"ViewCodeSequence": [item(CodeValue="R-10242"), item(CodeValue="R-102D7")]},
    {"SeriesDescription": "LCCRL"},
    {"SOPClassUID": CT, "SliceLocation": 3},
    {"SOPClassUID": CT, "SeriesDescription": "L CC Tomo"},
    {"SeriesDescription": "L CC Tomosynthesis Reconstruction"},
    {"SOPClassUID": TOMOSYNTHESIS, "ConcatenationUID": "1.9"},
    {"SOPClassUID": uid.BreastProjectionXRayImageStorageForPresentation},
    {"SOPClassUID": uid.DigitalXRayImageStorageForProcessing},
    {"SOPClassUID": uid.SegmentationStorage},
    {"DerivationCodeSequence": coded(codes.cid7203.MaximumIntensityProjection)},
    {"DerivationCodeSequence": coded(codes.cid7203.PixelByPixelSubtraction)},
    {"QualityControlSubject": "YES"},
]
DOUBTED = [
    *map(modified, ["AnteriorCompression", "AxillaryTissue", "InfraMammaryFold", "NippleInProfile"]),
    {"ViewModifierCodeSequence": [item(CodeValue="local")]},
    {"ViewCodeSequence": [item(CodeValue="R-10242")], "ViewPosition": "XCCL"},
    {"SeriesDescription": "LCCNP"},
    {"PartialView": "YES"},
    {"PartialViewCodeSequence": coded(codes.cid4005.Anterior)},
    {"PartialViewDescription": "front"},
    {"SOPClassUID": CT},
    {"SliceLocation": 3},
    {"SOPClassUID": TOMOSYNTHESIS, **typed("TOMOSYNTHESIS", "NONE")},
]
SECOND_BEST = [
    modified("ImplantDisplaced"),
    typed("TOMOSYNTHESIS", "GENERATED_2D"),
    typed("POST_CONTRAST", "", "LOW_ENERGY"),
    typed("NEVER_HEARD_OF"),
    {"SliceThickness": 1},
    {"SeriesDescription": "L CC DBT"},
    {"SOPClassUID": uid.SecondaryCaptureImageStorage, "PresentationIntentType": "FOR PRESENTATION"},
    {"SOPClassUID": "1.2.3.4"},
    {"SourceImageSequence": reference("1.1.1")},
    {"pixels": PIXELS[::2, ::2]},
    {"pixels": (PIXELS >> 4).astype(np.uint8)},
    {"LossyImageCompression": "01"},
    {"syntax": uid.JPEGExtended12Bit, "LossyImageCompression": "00"},
    {"ImageType": ["ORIGINAL", "SECONDARY"]},
    {"ImageType": ["DERIVED", "PRIMARY"]},
    {"ImageType": None},
    {"DerivationCodeSequence": coded(codes.cid7203.EdgeEnhancement)},
]
EQUAL = [
    {},
    typed("TOMO_2D", "LEFT"),
    {"PartialView": "NO", "PartialViewDescription": "none"},
    {"ViewModifierCodeSequence": [item()]},
    {"SeriesDescription": "L CC Combo Tomo"},
    {"SourceImageSequence": reference("1.1.0", uid.DigitalMammographyXRayImageStorageForProcessing)},
    {"pixels": PIXELS[:32, :25]},  # the smaller paddle
    {"syntax": uid.JPEG2000Lossless, "DerivationCodeSequence": [item(CodeValue="121327")]},
]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """The standard image, and the later ones of each list."""
    folder = tmp_path_factory.mktemp("rivals")

    def write(name, tags):
        return read_header(write_dicom(folder / name, **{"pixels": PIXELS} | STANDARD | tags))

    lists = {"skipped": SKIPPED, "doubted": DOUBTED, "second": SECOND_BEST, "equal": EQUAL}
    rivals = {name: [write(f"{name}{n}", LATER | tags) for n, tags in enumerate(each)] for name, each in lists.items()}
    return rivals | {"standard": write("standard", {})}


def chosen(*headers):
    return next((each.views["CC"] for each in pair_headers(headers)[0]), None)


def test_the_lists_hold_every_standard_modifier():
    assert all(modified(name) in SKIPPED + DOUBTED + SECOND_BEST for name in codes.cid4015.concepts)


def test_time_decides_only_between_equals(images):
    for rival in images["skipped"] + images["doubted"] + images["second"]:
        assert chosen(images["standard"], rival) == images["standard"], rival.path.name
    for repeat in images["equal"]:
        assert chosen(images["standard"], repeat) == repeat, repeat.path.name


def test_what_happens_to_a_rival_that_is_the_only_image(images):
    assert [header.path.name for header in images["skipped"] if chosen(header)] == []
    assert [header.path.name for header in images["doubted"] if not chosen(header).doubts] == []
    assert [header.path.name for header in images["second"] + images["equal"] if chosen(header).doubts] == []


@given(data=st.data())
def test_the_latest_sound_standard_image_wins_among_any_rivals_at_any_times(images, data):
    rivals = data.draw(st.lists(st.sampled_from(images["skipped"] + images["doubted"] + images["second"]), unique=True))
    repeats = [images["standard"], *data.draw(st.lists(st.sampled_from(images["equal"]), unique=True))]
    damaged = {header.path for header in data.draw(st.lists(st.sampled_from(repeats[1:] + rivals or [None]))) if header}
    order = data.draw(st.permutations(rivals + repeats))
    headers = [replace(header, acquired=f"{time:04}") for time, header in enumerate(order)]
    sound = [header.path for header in order if header in repeats and header.path not in damaged]

    (found,), skipped = pair_headers(data.draw(st.permutations(headers)))
    found.choose_views(lambda header: "damaged" if header.path in damaged else None)
    assert found.views["CC"].path == sound[-1]
    assert sorted([*skipped, *found.left_out(), sound[-1]]) == sorted(header.path for header in headers)


def test_a_whole_image_of_any_sort_beats_a_doubted_one(images):
    for whole in images["second"]:
        for doubted in images["doubted"]:
            assert chosen(whole, doubted) == whole, (whole.path.name, doubted.path.name)


@pytest.mark.parametrize(
    "copy", [{"SOPClassUID": uid.SecondaryCaptureImageStorage}, {"SourceImageSequence": reference("1.1.1")}]
)
def test_a_copy_of_a_synthetic_view_does_not_pass_for_an_acquired_one(tmp_path, copy):
    dicom(tmp_path / "synthetic.dcm", SOPInstanceUID="1.1.1", **typed("TOMOSYNTHESIS", "GENERATED_2D"))
    dicom(tmp_path / "copy.dcm", **LATER | copy)
    assert pairs(find_breasts(tmp_path)) == {("synthetic.dcm", None)}


def test_a_loser_is_skipped_for_its_drawback(tmp_path):
    study(tmp_path, AcquisitionDateTime="20200102090000")
    dicom(tmp_path / "tile.dcm", PartialView="YES", **LATER)
    dicom(tmp_path / "lossy.dcm", LossyImageCompression="01")
    assert reasons(find_breasts(tmp_path)) == {
        "tile.dcm": "a partial view of the breast, where a better image is used",
        "lossy.dcm": "compressed with loss, where a better image is used",
    }


def write_note(path, title, instance, study_uid, place):
    images = {"ReferencedSOPSequence": reference(instance)}
    lists = {
        "ContentSequence": [item(**images)],
        "CurrentRequestedProcedureEvidenceSequence": [item(ReferencedSeriesSequence=[item(**images)])],
    }
    note = item(
        SOPClassUID=uid.KeyObjectSelectionDocumentStorage,
        SOPInstanceUID="1.8",
        Modality="KO",
        StudyInstanceUID=study_uid,
        ConceptNameCodeSequence=coded(title),
        **{place: lists[place]},
    )
    note.file_meta = FileMetaDataset()
    note.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    save(path, note)


@pytest.mark.parametrize("title", [*REJECTION_TITLES, codes.cid7010.OfInterest], ids=lambda code: code.value)
@pytest.mark.parametrize("place", ["ContentSequence", "CurrentRequestedProcedureEvidenceSequence"])
def test_a_rejection_note_withdraws_the_images_that_it_lists(tmp_path, title, place):
    study(tmp_path, AcquisitionDateTime="20200102090000")
    wrong = read_header(dicom(tmp_path / "wrong.dcm", **LATER))
    write_note(tmp_path / "note", title, wrong.instance, wrong.study, place)
    datalist = find_breasts(tmp_path)
    assert_every_file_is_listed_once(datalist)
    if title in REJECTION_TITLES:
        assert pairs(datalist) == {("LCC.dcm", "LMLO.dcm")}
        assert reasons(datalist)["wrong.dcm"] == f"withdrawn by a rejection note: {title.meaning.lower()}"
        assert chosen(*map(read_header, tmp_path.iterdir())).path.name == "LCC.dcm"
    else:
        assert pairs(datalist) == {("wrong.dcm", "LMLO.dcm")}


def test_a_copy_goes_with_its_rejected_source_and_a_corrected_image_stays(tmp_path):
    source = {"SourceImageSequence": reference("1.7")}
    copy = read_header(dicom(tmp_path / "copy.dcm", LossyImageCompression="01", **source))
    dicom(tmp_path / "other side.dcm", side="R", **source)
    dicom(tmp_path / "other patient.dcm", "B", LossyImageCompression="01", **source)
    write_note(tmp_path / "note", REJECTION_TITLES[1], "1.7", copy.study, "ContentSequence")
    assert pairs(find_breasts(tmp_path)) == {("other side.dcm", None), ("other patient.dcm", None)}
