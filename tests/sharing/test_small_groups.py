import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_mvfusion.configs import CONFIGS
from monai_mvfusion.files import write_json
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.model import Model
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.sharing.small_groups import large_groups, section_counts
from monai_mvfusion.task import DEFAULT_TASK
from monai_mvfusion.workflows.commands.export import _shared_settings


def breasts(values, *, sides="LR"):
    return [
        {"patient": str(number), "laterality": side, "CC": None, "MLO": None, "label": value, "extra": {"x": value}}
        for number, value in enumerate(values)
        for side in sides
    ]


def sizes(items):
    return {name: len({item["patient"] for item in members}) for name, members in large_groups(items, "x").items()}


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"Jane Doe": 1, "north": 30, "south": 11}, {"north": 30, "(other values)": 12}),
        ({"north": 30, "south": 10, "": 1}, {"north": 30, "(other values)": 11}),
        ({"north": 11, "south": 11}, {"north": 11, "south": 11}),
        ({"north": 30, "south": 10}, {}),
        ({f"name {number}": 1 for number in range(12)}, {}),
    ],
)
def test_small_groups_are_pooled_until_none_is_left_by_subtraction(counts, expected):
    assert sizes(breasts([value for value, count in counts.items() for _ in range(count)])) == expected


@given(st.lists(st.integers(0, 30), max_size=15))
def test_the_groups_are_large_and_leave_nobody_over(counts):
    found = sizes(breasts([f"v{value}" for value, count in enumerate(counts) for _ in range(count)]))
    assert all(size >= 11 for size in found.values())
    assert sum(found.values()) in (0, sum(counts))


def test_the_oldest_patients_age_is_not_published():
    assert list(sizes(breasts(range(40, 100)))) == ["up to 54", "55 to 69", "70 to 84", "85 and above"]


@pytest.mark.parametrize(
    ("benign", "suspicious", "expected"),
    [(11, 11, [22, 44, 22, 22]), (30, 10, [40, 80, None, None]), (11, 0, [11, 22, 22, 0]), (5, 5, [None] * 4)],
)
def test_a_small_class_withholds_the_others_too(benign, suspicious, expected):
    assert section_counts(breasts([0] * benign + [1] * suspicious), DEFAULT_TASK) == expected


@pytest.mark.parametrize(("suspicious", "prevalence"), [(3, None), (11, 0.268)])
def test_an_export_gives_no_small_count_of_the_breasts_it_was_calibrated_on(run_copy, suspicious, prevalence):
    folder, used = RunFolder(run_copy), breasts([0] * 30 + [1] * suspicious)
    write_json(folder.calibrated_on, {"format": 1, "breasts": used})
    outcome = {"prevalence": 2 * suspicious / len(used), "recalibrated_on": len(used)}
    shared = _shared_settings(Model(folder, Settings.read(folder.settings).changed(outcome=outcome), CONFIGS)).outcome
    assert (shared.prevalence, shared.recalibrated_on) == (prevalence, 100)
