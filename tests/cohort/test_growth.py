import json
import random
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_mvfusion.cli.index import index
from monai_mvfusion.cohort.datalist import SPLIT_SECTIONS, DataList, load_datalist
from monai_mvfusion.cohort.growth import sections_by_breast
from monai_mvfusion.cohort.sections import assign_sections
from monai_mvfusion.cohort.splits import check_no_leak, split_items
from monai_mvfusion.errors import InputError
from tests.cohort.archive import dicom, pixels, study, table
from tests.cohort.test_splits import breast, cohort

KINDS = [(0,), (1,), (0, 0), (0, 1), (1, 1)]
SHARES = st.sampled_from([[70, 15, 15], [60, 20, 20], [80, 0, 20], [85, 15, 0]])


def split(items, shares=(70, 15, 15), *, seed=0, old=None, given=None):
    items = [dict(item) for item in items]
    sections, record = assign_sections(items, given or [None] * len(items), shares, seed=seed, old=old)
    return DataList(".", sections, split=record)


def where(datalist):
    return {item["patient"]: name for name, own in datalist.sections.items() for item in own}


@settings(max_examples=100)
@given(st.lists(st.sampled_from(KINDS), max_size=30), SHARES, st.integers(0, 99), st.randoms(use_true_random=False))
def test_nobody_changes_section_however_a_cohort_grows_or_shrinks(patients, shares, seed, rng):
    everyone, first, old = cohort(patients), {}, None
    for _ in range(4):
        old = split([item for item in everyone if rng.random() < 0.7], shares, seed=seed, old=old)
        assert not old.items("unlabelled")
        assert all(shares[SPLIT_SECTIONS.index(name)] for name in where(old).values())
        assert all(first.setdefault(patient, name) == name for patient, name in where(old).items())
        check_no_leak(old)


@pytest.mark.parametrize("shares", [(70, 15, 15), (60, 20, 20), (80, 0, 20)])
def test_with_no_old_list_ten_more_patients_move_nobody_between_training_and_test(shares):
    for seed in range(100):
        patients = random.Random(seed).choices(KINDS, k=66)
        before, after = (where(split(cohort(patients[:count]), shares, seed=seed)) for count in (56, 66))
        assert not any({name, after[patient]} == {"training", "test"} for patient, name in before.items())


def test_a_cohort_that_grows_by_one_keeps_its_shares():
    items, old = cohort([(0,), (0,), (0,), (1,)] * 25), None
    for count in range(1, 101):
        old = split(items[:count], old=old)
    assert [len(old.sections[name]) for name in SPLIT_SECTIONS] == pytest.approx([70, 15, 15], abs=2)
    assert [sum(item["label"] for item in old.items(name)) for name in SPLIT_SECTIONS] == pytest.approx(
        [17, 4, 4], abs=1
    )


@given(st.lists(st.sampled_from([(0,), (1,)]), max_size=12), st.integers(0, 99))
def test_each_section_gets_each_class_while_there_are_enough(patients, seed):
    datalist = split(cohort(patients), seed=seed)
    for label in (0, 1):
        served = SPLIT_SECTIONS[: patients.count((label,))]
        assert all(label in {item["label"] for item in datalist.sections[name]} for name in served)


def test_a_blank_split_cell_is_dealt_or_follows_its_patient():
    items = [*cohort([(0,), (1,)] * 10), breast(0, side="R")]
    datalist = split(items, given=["test", "test", "training", "validation"] + [None] * 17)
    assert [where(datalist)[name] for name in "0123"] == ["test", "test", "training", "validation"]
    assert [len(own) for own in datalist.sections.values()] == pytest.approx([15, 3, 3, 0], abs=1)


def test_a_table_and_an_old_list_that_agree_keep_validation_and_ones_that_differ_stop():
    items, named = cohort([(0,), (1,)] * 20), ["test"] * 4 + ["training"] * 36
    old = split(items[:20], given=named[:20])
    grown = split(items, given=named, old=old)
    assert where(old).items() <= where(grown).items()
    assert [len(own) for own in grown.sections.values()] == [30, 6, 4, 0]
    with pytest.raises(InputError, match="puts patient 0, side L in training, and the old list has it in test"):
        split(items, given=["training"] * 40, old=old)


class Archive:
    """Patients a, b, c, ... with one left breast each, and the list that `mvfusion index` makes of them."""

    def __init__(self, folder):
        self.folder, self.images, self.out = folder, folder / "images", folder / "list.json"

    def label(self, names):
        for name in names:
            if not (self.images / name).exists():
                study(self.images / name, name)
        self.table = table(self.folder, "patient,label", *(f"{name},{ord(name[-1]) % 2}" for name in names))

    def index(self, out=None, **options):
        index(str(self.images), str(out or self.out), **{"labels": self.table} | options)
        return where(load_datalist(out or self.out))


@pytest.fixture
def archive(tmp_path):
    archive = Archive(tmp_path)
    archive.label("abcdefgh")
    return archive


def test_indexing_again_or_extending_keeps_the_sections_the_seed_and_the_shares(archive, tmp_path):
    first = archive.index(seed=7, split="50:25:25")
    archive.label("abcdefghij")
    second = archive.index(tmp_path / "2.json", extend=archive.out)
    assert first.items() < second.items()
    assert load_datalist(tmp_path / "2.json").split == {"seed": 7, "shares": [50, 25, 25], "reserved": {}}
    assert archive.index(seed=7, split="2:1:1") == second
    archive.label("abcdefghijkl")
    assert second.items() < archive.index(tmp_path / "2.json", extend=archive.out).items()


def test_another_seed_or_split_needs_overwrite(archive, tmp_path):
    first = archive.index(audit=False)
    for options in {"seed": 1}, {"split": "50:25:25"}:
        with pytest.raises(InputError, match=r"was split with --seed 0 --split 70:15:15, not .* --overwrite"):
            archive.index(**options)
    other = archive.index(tmp_path / "2.json", seed=1)
    assert other != first
    with pytest.raises(InputError, match="in the list to extend"):
        archive.index(tmp_path / "2.json", extend=archive.out)
    assert archive.index(tmp_path / "2.json", extend=archive.out, seed=1, overwrite=True) == first
    assert archive.index(seed=1, overwrite=True) == other


def test_a_list_of_format_1_is_grown_and_its_seed_is_told_from_another(archive):
    archive.index()
    keys = ("CC", "MLO", "patient", "study", "laterality", "label", "digests")
    items = [{key: item[key] for key in keys} for item in load_datalist(archive.out).items()]
    sections = dict(zip(SPLIT_SECTIONS, split_items(items, [70, 15, 15], seed=3), strict=True))
    archive.out.write_text(json.dumps({"format": 1, "root": str(archive.images)} | sections))
    old = where(load_datalist(archive.out))
    archive.label("abcdefghij")
    with pytest.raises(InputError, match="was not split with --seed 5"):
        archive.index(seed=5)
    assert old.items() < archive.index(seed=3).items()


def test_patients_keep_their_sections_when_a_new_export_deals_out_the_ids_again(archive):
    first = archive.index()
    new_id = dict(zip("abcdefgh", "cdefghab", strict=True))
    for old, new in new_id.items():
        for view in ("CC", "MLO"):
            image = pixels((archive.images / old / f"L{view}.dcm").parts[-4:], "L", view)
            dicom(archive.folder / "again" / new / f"{view}.dcm", new, view=view, image=image, study=f"new {new}")
    archive.images = archive.folder / "again"
    assert archive.index() == {new_id[old]: name for old, name in first.items()}


def test_a_test_patient_who_turns_out_to_be_a_training_one_is_set_aside_and_stays_so(archive, caplog):
    first = archive.index()
    tested, trained = (next(name for name in first if first[name] == section) for section in ("test", "training"))
    for name in (tested, trained):
        study(archive.images / name, name, PatientName="Alpha^One", PatientBirthDate="19500607")
    for _ in range(2):
        assert archive.index() == first | {tested: "unlabelled"}
    (item,) = load_datalist(archive.out).items("unlabelled")
    assert "set aside to prevent a leak: in test, but its patient or image is in training" in item["flags"]
    assert f"also in another section. The first is patient {tested}" in caplog.text


def test_index_does_not_lose_labels_or_lesions(archive, tmp_path, caplog):
    lesions = table(tmp_path, "path,xmin,ymin,xmax,ymax", "a/LCC.dcm,1,1,9,9", name="lesions.csv")
    archive.index(lesions=lesions, audit=False)
    before = archive.out.read_bytes()
    with pytest.raises(InputError, match="8 of the 8 labelled breasts"):
        archive.index(labels=None, audit=False)
    with pytest.raises(InputError, match="Give --lesions again"):
        archive.index(audit=False)
    with pytest.raises(InputError, match="has the classes benign"):
        archive.index(lesions=lesions, classes="0,1,2", audit=False)
    assert archive.out.read_bytes() == before

    kept = sections_by_breast(load_datalist(archive.out))
    shutil.rmtree(archive.images / "h")
    archive.label("abcdefg")
    archive.index(lesions=lesions, audit=False)
    assert sections_by_breast(load_datalist(archive.out)).items() < kept.items()
    assert "1 labelled breasts of the old list are missing" in caplog.text
    assert set(archive.index(labels=None, audit=False, overwrite=True).values()) == {"unlabelled"}
