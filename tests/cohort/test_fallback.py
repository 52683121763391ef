"""Prediction, which decodes nothing beforehand, ends up with the images that the audit chooses."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from monai_mvfusion.cohort import fallback
from monai_mvfusion.cohort.fallback import fall_back, skipped_after
from monai_mvfusion.cohort.index import build_datalist, find_breasts
from monai_mvfusion.files import read_json
from tests.cohort.archive import dicom, pairs, png, reasons, study, table
from tests.support import probabilities, read_rows

BLANK = np.zeros((96, 80), np.uint16)
KINDS = [{}, {"LossyImageCompression": "01"}, {"PartialView": "YES"}, {"SeriesDescription": "C-View"}]


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-999])


@given(
    images=st.lists(
        st.tuples(st.sampled_from(["CC", "MLO"]), st.sampled_from(KINDS), st.sampled_from(["", "", "blank", "cut"])),
        min_size=3,
        max_size=7,
    )
)
def test_falling_back_gives_the_audits_choice(tmp_path_factory, images):
    root = tmp_path_factory.mktemp("repeats")
    for time, (view, tags, fault) in enumerate(images):
        tags = tags | {"AcquisitionDateTime": f"2020010209{time:02}", "image": BLANK if fault == "blank" else None}
        path = dicom(root / f"{time}.dcm", view=view, **tags)
        if fault == "cut":
            cut_short(path)
    audited, found = build_datalist(root, patient_key="header"), find_breasts(root)
    (expected,), (item,) = audited.resolved(), found.resolved()
    item |= fall_back(item)
    if "status" in expected:
        assert "left_out" not in item  # So it keeps its unusable image, and gets no score either.
    else:
        assert (item["CC"], item["MLO"]) == (expected["CC"], expected["MLO"])
        assert skipped_after(found, [item]) == audited.skipped


def test_a_spare_whose_view_is_only_in_the_table(tmp_path):
    Image.new("L", (200, 200)).save(tmp_path / "a.png")  # blank, and chosen for its size
    png(tmp_path / "b.png")
    labels = table(tmp_path, "path,patient,study,laterality,view", "a.png,A,1,L,CC", "b.png,A,1,L,CC")
    (item,) = find_breasts(tmp_path, labels=labels).resolved()
    assert (item["CC"], fall_back(item)["CC"]) == (str(tmp_path / "a.png"), str(tmp_path / "b.png"))


def test_no_spare_is_taken_from_a_folder_that_has_changed_hands(export):
    item = find_breasts(export).resolved()[0]
    assert fall_back(item)
    study(export, "B")
    assert fall_back(item) == {}


def test_one_patients_tiles_and_copies_are_not_taken_for_other_people(tmp_path):
    for number, tags in enumerate([*KINDS[:3], KINDS[2], KINDS[2], {"ImageType": ["DERIVED", "SECONDARY"]}]):
        study(tmp_path / str(number), **tags)
    assert pairs(find_breasts(tmp_path)) == {("0/LCC.dcm", "0/LMLO.dcm")}


@pytest.fixture
def export(tmp_path):
    """Both breasts have a later CC. The left one's is damaged."""
    root = tmp_path / "export"
    study(root, sides="LR", AcquisitionDateTime="20200102090000")
    for side in "LR":
        dicom(root / f"{side} again.dcm", side=side, AcquisitionDateTime="20200102093000")
    cut_short(root / "L again.dcm")
    return root


def test_predict_falls_back_and_checks_no_sound_breast_beforehand(trained_run, export, tmp_path, monkeypatch):
    from monai_mvfusion.workflows import predict

    indexed = build_datalist(export)
    indexed.save(tmp_path / "list.json")
    checked, fault = set(), fallback._fault
    monkeypatch.setattr(fallback, "_fault", lambda header: checked.add(header.laterality) or fault(header))
    from_folder = probabilities(predict(trained_run, export, out=tmp_path / "folder"))
    from_list = probabilities(predict(trained_run, tmp_path / "list.json", out=tmp_path / "list"))
    assert from_folder == pytest.approx(from_list, abs=2e-3)
    assert (len(from_folder), checked) == (2, {"L"})
    assert read_rows(tmp_path / "folder" / "skipped.csv") == indexed.skipped
    assert "truncated" in reasons(indexed)["L again.dcm"]


def test_the_hosts_show_and_name_the_image_that_stands_in(trained_run, export, tmp_path):
    from monai_mvfusion.integrations.deploy.results import write_results
    from monai_mvfusion.integrations.label.pictures import write_picture
    from monai_mvfusion.workflows import Predictor

    breasts, indexed = find_breasts(export), build_datalist(export)
    with Predictor(trained_run) as predictor:
        write_results(tmp_path / "out", predictor, breasts, predictor.score(breasts.resolved()))
    results = read_json(tmp_path / "out" / "results.json")
    assert [breast["CC"] for breast in results["breasts"] if breast["dicom"]] == ["LCC.dcm", "R again.dcm"]
    assert results["skipped"] == indexed.skipped

    write_picture(tmp_path / "found.png", breasts.resolved()[0])
    write_picture(tmp_path / "indexed.png", indexed.resolved()[0])
    assert (tmp_path / "found.png").read_bytes() == (tmp_path / "indexed.png").read_bytes()


def test_a_breast_with_only_tiles_says_so_in_the_list_and_its_prediction(trained_run, tmp_path):
    from monai_mvfusion.workflows import predict

    study(tmp_path / "export", sides="LR")
    for name in ("LCC.dcm", "tile.dcm"):
        dicom(tmp_path / "export" / name, PartialView="YES")
    left, right = build_datalist(tmp_path / "export").items()
    assert (left["flags"], right.get("flags")) == (["a partial view of the breast: CC"], None)
    left, right = read_rows(predict(trained_run, tmp_path / "export", out=tmp_path / "out"))
    assert left["probability"]
    assert "partial view" in left["status"]
    assert right["status"] == "ok"
