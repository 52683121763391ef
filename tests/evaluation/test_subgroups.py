from hypothesis import given
from hypothesis import strategies as st

from monai_mvfusion.evaluation.subgroups import MAX_GROUPS, group_values


def test_a_few_numbers_keep_their_values_in_numeric_order():
    assert group_values(["10", "2", "", "2"]) == ({"2": [1, 3], "10": [0], "(blank)": [2]}, None)


def test_ages_are_divided_at_their_quartiles():
    groups, note = group_values([str(age) for age in range(79, 39, -1)])
    assert list(groups) == ["40 to 49", "50 to 59", "60 to 69", "70 to 79"]
    assert groups["70 to 79"] == list(range(10))
    assert "quartiles" in note


def test_identifiers_are_not_divided_even_when_they_are_numbers():
    groups, note = group_values([str(7_000_000 + number) for number in range(500)])
    assert groups == {}
    assert "500 values" in note


def test_rare_values_are_pooled():
    groups, note = group_values(["main"] * 30 + [f"van {number}" for number in range(20)])
    assert {name: len(members) for name, members in groups.items()} == {"main": 30, "(other values)": 20}
    assert "20 rarer" in note


@given(st.lists(st.one_of(st.just(""), st.integers(0, 99).map(str)), min_size=20))
def test_every_breast_is_in_exactly_one_of_a_few_groups(values):
    groups, _ = group_values(values)
    assert sorted(position for members in groups.values() for position in members) == list(range(len(values)))
    assert len(groups) <= MAX_GROUPS + 1
