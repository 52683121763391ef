import importlib
import sys
from pathlib import Path

import cv2
import highdicom as hd
import pytest
from pydicom import FileMetaDataset, dcmread, uid

from monai_mvfusion.errors import ImageError, InputError
from monai_mvfusion.reports.dicom import write_dicom_results
from tests.reports.dicom_cases import FINDINGS, MODEL, OVERLAYS, as_vindr, latin_name, scored_breast, without_uids

reads_invalid_values = pytest.mark.filterwarnings("ignore:Invalid value for VR")


def results(folder, row, *, overlays=OVERLAYS, **model):
    return [dcmread(path) for path in write_dicom_results(folder / "out", row, overlays=overlays, model=MODEL | model)]


def findings(report):
    return hd.sr.ComprehensiveSR.from_dataset(report).content.get_image_measurement_groups()[0]


@pytest.mark.parametrize(("side", "word"), [("L", "Left"), ("R", "Right")])
def test_the_report_reads_back_with_score_side_and_sources(tmp_path, side, word):
    row = scored_breast(tmp_path, side=side)
    (report,) = results(tmp_path, row, overlays={})
    group = findings(report)
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    assert {m.name.value: m.value for m in group.get_measurements()} == {"PROBABILITY": 2 / 3, "THRESHOLD": 0.4}
    assert group.get_qualitative_evaluations()[0].value.meaning == "suspicious"
    assert group.finding_sites[0].laterality.meaning == word
    referenced = [image.referenced_sop_instance_uid for image in group.source_images]
    assert referenced == [dcmread(row[view]).SOPInstanceUID for view in ("CC", "MLO")]


def test_each_finding_is_a_point_on_its_own_source_image(tmp_path):
    row = scored_breast(tmp_path)
    (report,) = results(tmp_path, row, overlays={})
    groups = hd.sr.ComprehensiveSR.from_dataset(report).content.get_planar_roi_measurement_groups()
    for group, finding in zip(groups, FINDINGS, strict=True):
        assert group.roi.value.tolist() == [[finding["x"] + 0.5, finding["y"] + 0.5]]
        assert group.roi.ContentSequence[0].referenced_sop_instance_uid == dcmread(row[finding["view"]]).SOPInstanceUID
        assert [measured.value for measured in group.get_measurements()] == [finding["rank"], finding["score"]]


def test_each_capture_shows_its_overlay_and_names_its_own_source(tmp_path):
    row = scored_breast(tmp_path)
    for view, capture in zip(OVERLAYS, results(tmp_path, row)[1:], strict=True):
        source = dcmread(row[view])
        assert (capture.pixel_array[:60] == OVERLAYS[view][:60]).all()
        assert (capture.pixel_array[-5:] != OVERLAYS[view][-5:]).any()
        assert capture.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
        assert (capture.Laterality, capture.PatientOrientation) == ("L", source.PatientOrientation)


@pytest.mark.parametrize(("demo", "marking"), [(False, "RESEARCH"), (True, "DEMONSTRATION")])
def test_results_are_marked_and_carry_the_sources_identity(tmp_path, demo, marking):
    row = scored_breast(tmp_path, edit=latin_name)
    before = Path(row["CC"]).read_bytes()
    written = results(tmp_path, row, demo=demo)
    for result in written:
        assert (result.PatientID, result.PatientName, result.StudyDescription) == (
            "MARKER-7",
            "Müller^Zoë",
            "Dépistage",
        )
        assert result.StudyInstanceUID == dcmread(row["CC"]).StudyInstanceUID
        assert result.ContentQualification == "RESEARCH"
        assert result.SeriesDescription.startswith(marking)
        assert "MARKER" not in Path(result.filename).name
    assert "Modèle A" in str(written[0])
    assert Path(row["CC"]).read_bytes() == before


@reads_invalid_values
def test_vindr_sources_keep_their_hexadecimal_study(tmp_path):
    row = scored_breast(tmp_path, edit=as_vindr)
    written = results(tmp_path, row)
    assert {result.StudyInstanceUID for result in written} == {dcmread(row["CC"]).StudyInstanceUID}
    assert written[0].PatientID == ""
    referenced_class = written[1].SourceImageSequence[0].ReferencedSOPClassUID
    assert referenced_class == uid.DigitalMammographyXRayImageStorageForPresentation


def test_without_uids_both_breasts_share_a_study_and_patients_do_not(tmp_path):
    breasts = [("A", "L"), ("A", "R"), ("B", "L"), ("A", "L")]
    rows = [scored_breast(tmp_path, edit=without_uids, patient=patient, side=side) for patient, side in breasts]
    left, right, other, _ = ({result.StudyInstanceUID for result in results(tmp_path, row)} for row in rows)
    assert left == right != other
    assert len(list((tmp_path / "out").iterdir())) == 9


@reads_invalid_values
def test_film_with_a_study_for_each_view_and_malformed_values(tmp_path):
    def as_film(dataset):
        dataset.StudyInstanceUID, dataset.PatientOrientation = uid.generate_uid(), dataset.ViewPosition
        dataset.PatientSex, dataset.StudyDate = "UNKNOWN", "00000000"

    row = scored_breast(tmp_path, edit=as_film)
    report, cc, mlo = results(tmp_path, row)
    assert report.StudyInstanceUID == cc.StudyInstanceUID == dcmread(row["CC"]).StudyInstanceUID
    other_study = report.PertinentOtherEvidenceSequence[0].StudyInstanceUID
    assert other_study == mlo.StudyInstanceUID == dcmread(row["MLO"]).StudyInstanceUID
    assert (cc.PatientOrientation, cc.PatientSex, cc.StudyDate, cc.StudyTime) == ("", "", "", "120000")


def test_a_source_without_preamble_or_file_meta(tmp_path):
    def strip(dataset):
        dataset.preamble, dataset.file_meta = None, FileMetaDataset()

    row = scored_breast(tmp_path, edit=strip)
    assert results(tmp_path, row)[0].StudyInstanceUID == dcmread(row["CC"], force=True).StudyInstanceUID


def test_a_single_view_says_so_and_a_class_name_stays_one_value(tmp_path):
    row = scored_breast(tmp_path) | {"CC": None, "findings": FINDINGS[2:], "status": "single view: MLO only"}
    (report,) = results(tmp_path, row, overlays={}, class_names=["no", "4\\5\n" + "é" * 60])
    assert b"single view: MLO only" in Path(report.filename).read_bytes()
    assert findings(report).get_qualitative_evaluations()[0].value.meaning == "4/5 " + "é" * 30


def test_no_file_is_written_without_a_score_or_for_a_png(tmp_path):
    row = scored_breast(tmp_path)
    assert results(tmp_path, row | {"probability": None}) == []
    cv2.imwrite(str(tmp_path / "view.png"), dcmread(row["MLO"]).pixel_array)
    with pytest.raises(ImageError, match=r"view\.png: .*needs a DICOM source"):
        results(tmp_path, row | {"MLO": str(tmp_path / "view.png")})
    assert not (tmp_path / "out").exists()


def test_invalid_source_uids_do_not_flood_the_user_with_warnings(tmp_path, recwarn, caplog):
    write_dicom_results(tmp_path, scored_breast(tmp_path, edit=as_vindr), overlays=OVERLAYS, model=MODEL)
    assert [str(warning.message) for warning in recwarn] == []
    assert caplog.text == ""


def test_a_missing_extra_names_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "highdicom", None)
    monkeypatch.delitem(sys.modules, "monai_mvfusion.reports.dicom")
    with pytest.raises(InputError, match=r'pip install "highdicom[^ ]*"$'):
        importlib.import_module("monai_mvfusion.reports.dicom")
