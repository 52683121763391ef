import base64

import cv2
import numpy as np
import pytest

from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.cohort.index import build_datalist
from monai_mvfusion.cohort.patients.links import patient_groups
from monai_mvfusion.cohort.patients.lookalikes import lookalike_groups
from monai_mvfusion.cohort.phantoms import WHITE, draw_view
from monai_mvfusion.cohort.splits import check_no_leak
from monai_mvfusion.errors import InputError
from monai_mvfusion.imaging import read_mammogram
from monai_mvfusion.runs.seen import Seen, leave_out
from tests.cohort.archive import dicom, study, table


def lossy(image):
    return cv2.imdecode(cv2.imencode(".jpg", (image >> 4).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 40])[1], 0)


CHANGES = {
    "inverted": lambda image: WHITE - image,
    "mirrored": lambda image: image[:, ::-1],
    "turned": np.rot90,
    "resized": lambda image: cv2.resize(image, (160, 160), interpolation=cv2.INTER_AREA),
    "lossy": lambda image: lossy(image).astype(np.uint16) << 4,
    "all": lambda image: lossy(WHITE - cv2.resize(image, (200, 250))[:, ::-1]).astype(np.uint16) << 4,
}


def picture(seed):
    return draw_view(np.random.default_rng(seed), (320, 256), side="L", view="CC", depth=None)[0]


def linked(datalist):
    return {item["patient"]: item["linked"] for item in datalist.items() if "linked" in item}


@pytest.mark.parametrize(
    ("twin", "tags", "flag"),
    [
        ("x", {"StudyInstanceUID": "1.2.3.99"}, "one study or image UID"),
        ("x", {"SOPInstanceUID": "1.2.3.99"}, "one study or image UID"),
        ("x", {"PatientName": "Alpha^One", "PatientBirthDate": "19500607"}, "one name and birth date"),
        ("A", {}, "one ID but for letter case"),
    ],
)
def test_one_person_under_two_ids_stays_in_one_section(tmp_path, twin, tags, flag):
    names = [*"abcdefg", twin]
    for number, name in enumerate(names):
        dicom(tmp_path / f"{number}.dcm", name, **(tags if name in ("a", twin) else {}))
    labels = table(tmp_path, "patient,label", *(f"{name},{number % 2}" for number, name in enumerate(names)))
    for seed in range(5):
        datalist = build_datalist(tmp_path, labels=labels, seed=seed, split="1:1:1", audit=False)
        section = {item["patient"]: name for name, own in datalist.sections.items() for item in own}
        assert section["a"] == section[twin]
    assert linked(datalist) == {"a": [twin], twin: ["a"]}
    one, other = (item for item in datalist.items() if "linked" in item)
    assert flag in one["flags"][0]
    assert "Alpha" not in str(datalist)
    datalist.sections |= {"training": [one], "validation": [], "test": [other]}
    with pytest.raises(InputError, match="is in both training and test"):
        check_no_leak(datalist)


def test_a_uid_or_a_picture_that_everyone_has_links_nobody(tmp_path):
    rng = np.random.default_rng(0)
    for name in "abcde":
        image = picture(0) + rng.integers(0, 3, (320, 256), np.uint16) * (picture(0) < WHITE - 2)
        dicom(tmp_path / name, name, image=image, StudyInstanceUID="1.2.3.4", SOPInstanceUID="1.2.3.5")
    assert not linked(build_datalist(tmp_path))


def test_an_unlabelled_breast_links_the_labelled_ones(tmp_path):
    study(tmp_path / "a", "a")
    study(tmp_path / "b", "b")
    study(tmp_path / "again", "a", "R", study="b")
    datalist = build_datalist(tmp_path, labels=table(tmp_path, "patient,side,label", "a,L,0", "b,L,1"), audit=False)
    assert patient_groups(datalist.items("training")) == [0, 0]


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """`originals/NAME` and `copies/NAME` for each change, and two strangers among the copies."""
    folder = tmp_path_factory.mktemp("copies")
    for seed, (name, change) in enumerate(CHANGES.items()):
        dicom(folder / "originals" / name, name, image=picture(seed))
        dicom(folder / "copies" / name, f"{name} copy", image=np.ascontiguousarray(change(picture(seed))))
    for seed in (98, 99):
        dicom(folder / "copies" / str(seed), str(seed), image=picture(seed))
    return folder


def test_changed_copies_are_linked_and_flagged(copies):
    datalist = build_datalist(copies)
    assert {name: ids for name, ids in linked(datalist).items() if "copy" not in name} == {
        name: [f"{name} copy"] for name in CHANGES
    }
    (item,) = (item for item in datalist.items() if item["patient"] == "lossy")
    assert item["flags"][0].startswith("a changed copy of another image: CC looks like the CC of patient lossy copy")


@pytest.mark.parametrize("audit", [True, False])
def test_a_model_knows_changed_copies_of_what_it_saw_with_or_without_an_audit(copies, tmp_path, audit):
    Seen().plus(trained=build_datalist(copies / "originals", audit=audit).resolved()).save(tmp_path / "seen.json")
    seen = Seen.read(tmp_path / "seen.json")
    kept, known = leave_out(build_datalist(copies / "copies", audit=audit).resolved(), seen.trained, match_ids=False)
    assert ([item["patient"] for item in kept], len(known), seen.complete) == (["98", "99"], len(CHANGES), True)


def test_a_model_knows_ids_in_any_case_and_uids_but_not_a_reused_file_name(tmp_path):
    dicom(tmp_path / "1.dcm", "ab", image=picture(0), study="visit")
    seen = Seen().plus(trained=build_datalist(tmp_path).resolved())
    for number, (patient, visit) in enumerate((("new", "new"), ("AB", "later"), ("other", "visit")), start=1):
        dicom(tmp_path / f"{number}.dcm", patient, image=picture(number), study=visit, SOPInstanceUID=f"1.{number}")
    items = build_datalist(tmp_path).resolved()
    assert [item["patient"] for item in leave_out(items, seen.trained)[0]] == ["new"]
    assert leave_out(items, seen.trained, match_ids=False) == (items, [])


@pytest.mark.parametrize(("marks", "complete"), [('"file:/a.dcm"', False), ('"file:/a.dcm", "pixels:00"', True)])
def test_a_record_of_format_1_is_complete_only_with_hashes(tmp_path, marks, complete):
    content = f'{{"format": 1, "complete": true, "trained": ["patient:a", {marks}], "validated": []}}'
    (tmp_path / "seen.json").write_text(content)
    assert Seen.read(tmp_path / "seen.json").complete == complete


def test_the_search_finds_every_planted_copy_among_many_and_nothing_else():
    rng = np.random.default_rng(0)
    bits = rng.random((5000, 32, 32)) < 0.5
    mirrored = bits[:200] ^ (np.arange(32) % 2 == 1) ^ (rng.random((200, 32, 32)) < 0.1)
    groups = lookalike_groups([base64.b64encode(np.packbits(each).tobytes()).decode() for each in (*bits, *mirrored)])
    assert (groups[5000:], len(set(groups))) == (groups[:200], 5000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected"), [("cbis-mass", {}), ("rsna-subset", {}), ("mcbd", {"119": ["30"], "30": ["119"]})]
)
def test_no_real_strangers_are_linked(real_data, name, expected):
    assert linked(build_datalist(real_data / name, labels=real_data / name / "index.csv")) == expected


def test_evaluate_leaves_out_seen_patients_under_new_ids_in_a_list_with_no_audit(phantoms, trained_run, tmp_path):
    from monai_mvfusion.workflows import evaluate

    listed, rows = load_datalist(phantoms / "list.json"), []
    for number, item in enumerate(listed.resolved("training")[:3] + listed.resolved("test")[:6]):
        rows.append(f"new{number},{item['label']}")
        for view in ("CC", "MLO"):
            image = np.rint(read_mammogram(item[view]).pixels * WHITE).astype(np.uint16)
            dicom(tmp_path / f"{number}{view}", f"new{number}", item["laterality"], view, image=image)
    build_datalist(tmp_path, labels=table(tmp_path, "patient,label", *rows), audit=False).save(tmp_path / "list.json")
    metrics = evaluate(trained_run, tmp_path / "list.json", out=tmp_path / "out", section="all")
    assert metrics["left_out"] == {"patients": 3, "breasts": 3, "checked": True}
