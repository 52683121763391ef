import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_mvfusion.cohort.datalist import SPLIT_SECTIONS, DataList
from monai_mvfusion.cohort.splits import check_no_leak, fold_items, patient_groups, split_items
from monai_mvfusion.errors import InputError


def breast(patient, label=0, side="L", **more):
    return {"CC": f"{patient}{side}", "MLO": None, "patient": str(patient), "laterality": side, "label": label} | more


def cohort(patients):
    return [
        breast(name, label, side) for name, own in enumerate(patients) for side, label in zip("LR", own, strict=False)
    ]


def names(parts):
    return [{item["patient"] for item in part} for part in parts]


PATIENTS = st.lists(st.sampled_from([(0,), (1,), (0, 0), (0, 1), (1, 1)]), max_size=25)


@settings(max_examples=200)
@given(PATIENTS, st.integers(0, 99), st.randoms(use_true_random=False))
def test_a_split_is_a_partition_by_patient_that_order_does_not_change(patients, seed, random):
    items = cohort(patients)
    parts = split_items(items, [70, 15, 15], seed=seed)
    assert sorted(item["CC"] for part in parts for item in part) == sorted(item["CC"] for item in items)
    assert sum(map(len, names(parts))) == len(patients)
    assert names(split_items(random.sample(items, len(items)), [70, 15, 15], seed=seed)) == names(parts)

    kinds = [set(own) for own in patients]
    possible = min(3, kinds.count({0, 1}) + min(kinds.count({0}), kinds.count({1})))
    assert all({item["label"] for item in part} == {0, 1} for part in parts[:possible])


def test_each_class_is_shared_out_in_proportion_and_the_seed_decides_who():
    items = cohort([(0, 0)] * 300 + [(0, 1)] * 60 + [(1,)] * 40 + [(0,)] * 140)
    parts = split_items(items, [70, 15, 15], seed=0)
    assert [sum(item["label"] for item in part) for part in parts] == pytest.approx([70, 15, 15], abs=1)
    assert [len(part) for part in parts] == pytest.approx([630, 135, 135], abs=2)
    assert names(split_items(items, [70, 15, 15], seed=1)) != names(parts)
    assert split_items(items, [0, 0, 1], seed=0) == [[], [], items]


def test_a_chain_of_shared_images_joins_patients():
    digests = [{"CC": "x"}, {"CC": "z"}, {"CC": "y"}, {"CC": "x", "MLO": "y"}]
    items = [breast(name, digests=own) for name, own in enumerate(digests)] + [breast(9, CC="1L")]
    assert patient_groups(items) == [0, 1, 0, 0, 1]


def test_folds_are_equal_and_need_enough_patients():
    folds = fold_items(cohort([(0,)] * 40 + [(1,)] * 10), 5, seed=0)
    assert [(len(fold), sum(item["label"] for item in fold)) for fold in folds] == [(10, 2)] * 5
    with pytest.raises(InputError, match="2 labelled patients are too few"):
        fold_items(cohort([(0, 1)] * 2), 3, seed=0)
    with pytest.raises(InputError, match="at least 2"):
        fold_items([], 1, seed=0)
    with pytest.raises(InputError, match="zero or more"):
        split_items([], [1, -1], seed=0)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (breast("A", side="R"), "patient A is in both training and test"),
        (breast("B", CC="x/../AL"), "The file .*AL"),
        (breast("B", digests={"MLO": "x"}), "same image .patient A, side L; patient B"),
    ],
)
def test_a_leak_is_refused_but_only_within_the_split(tmp_path, other, message):
    training = [breast("A", digests={"CC": "x"})]
    check_no_leak(DataList(tmp_path, {"training": training, "unlabelled": [other]}))
    with pytest.raises(InputError, match=message):
        check_no_leak(DataList(tmp_path, dict(zip(SPLIT_SECTIONS, [training, [], [other]], strict=True))))
