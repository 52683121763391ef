"""Maps to findings and heat, and findings to the FROC curve."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_mvfusion.evaluation.findings import MOST_FINDINGS, ViewMap, breast_pixels
from monai_mvfusion.evaluation.froc import score_findings

SIZE, GRID = (192, 96), (48, 24)
EVERYWHERE = np.ones(SIZE, bool)


def blob(x, y, *, odds=1.0, width=1.0, grid=GRID):
    """`odds` spread around a place in fractions of the map, with a deviation of `width` cells."""
    rows, columns = np.indices(grid) + 0.5
    bump = np.exp(-((rows - y * grid[0]) ** 2 + (columns - x * grid[1]) ** 2) / (2 * width**2))
    return odds * bump / bump.sum() + 1e-9


def mapped(odds, breast=EVERYWHERE, extent=SIZE):
    return ViewMap.of_finder(np.log(odds), extent, breast)


@given(x=st.floats(0.25, 0.75), y=st.floats(0.15, 0.85), width=st.floats(0.7, 2), odds=st.floats(0.001, 20))
def test_a_blob_of_any_size_is_one_finding_at_its_centre_with_its_odds(x, y, width, odds):
    (finding,) = mapped(blob(x, y, odds=odds, width=width)).findings
    assert (finding.x * GRID[1], finding.y * GRID[0]) == pytest.approx((x * GRID[1], y * GRID[0]), abs=0.1)
    assert finding.score == pytest.approx(odds / (1 + odds), rel=0.08)


def test_near_peaks_are_one_finding_and_far_ones_are_ranked_by_their_odds():
    twins = blob(0.5, 0.2, odds=1.5, width=0.6) + blob(0.5, 0.27, odds=1.5, width=0.6)
    odds = twins + blob(0.5, 0.8, width=0.3) + blob(0.2, 0.5, odds=0.01)
    assert [(round(found.y, 1), round(found.score, 2)) for found in mapped(odds).findings] == [(0.2, 0.75), (0.8, 0.5)]


def test_a_map_that_reaches_past_the_view_is_not_squeezed_into_it():
    found = mapped(blob(0.5, 0.5), np.ones((180, 90), bool))
    assert found.findings[0][:2] == pytest.approx((48 / 90, 96 / 180), abs=1e-3)
    assert found.heat.shape == (180, 90) and found.heat[95:97, 47:49].max() == found.heat.max()


def test_heat_is_on_one_scale():
    clean, weak, strong = (mapped(blob(0.5, 0.5, odds=odds, width=1.5)).heat.max() for odds in (0.01, 1, 20))
    assert clean < 0.02 and 0.4 < weak < 0.6 and 0.9 < strong < 1


@given(
    seed=st.integers(0, 999), grid=st.sampled_from([(1, 1), (3, 2), (7, 4), GRID]), spread=st.sampled_from([0, 3, 1e4])
)
def test_any_map_has_a_first_finding_and_nothing_outside_the_breast(seed, grid, spread):
    random, (rows, columns) = np.random.default_rng(seed), np.indices(SIZE)
    breast = np.hypot(rows - 96, columns) < random.integers(3, 90)
    gradients = random.random(SIZE, np.float32) * bool(spread)
    finder = ViewMap.of_finder(spread * random.standard_normal(grid), SIZE, breast)
    assert not finder.heat[~breast].any() and 0 <= finder.heat.min() <= finder.heat.max() <= 1
    for findings in (finder.findings, ViewMap.of_gradients(gradients, 0.7, breast).findings):
        scores = [finding.score for finding in findings]
        assert 1 <= len(scores) <= MOST_FINDINGS and scores == sorted(np.clip(scores, 0, 1), reverse=True)
        assert all(breast[int(y * SIZE[0]), int(x * SIZE[1])] for x, y, _ in findings)


def test_a_gradient_map_stays_and_its_peaks_take_the_breasts_probability():
    heat = sum(blob(0.5, y, odds=height, width=6, grid=SIZE) for y, height in ((0.2, 0.75), (0.5, 1), (0.8, 0.25)))
    heat = (heat / heat.max()).astype(np.float32)
    found = ViewMap.of_gradients(heat, 0.4, EVERYWHERE)
    np.testing.assert_allclose(found.findings, [(0.5, 0.5, 0.4), (0.5, 0.2, 0.3)], atol=0.01)
    assert np.array_equal(found.heat, heat)


def test_black_fat_is_breast_and_gray_air_and_a_label_are_not():
    rows, columns = np.indices(SIZE)
    body = np.hypot(rows - 96, columns) < 60
    view = np.where(body, 0.6, 0).astype(np.float32)
    view[90:100, 20:30] = 0
    assert np.array_equal(breast_pixels(view, cropped=True), body)
    view = np.where(body, 0.6, 0.1).astype(np.float32)
    view[10:20, 70:85] = 1
    found = breast_pixels(view, cropped=False)
    assert found[body].mean() > 0.97 and not found[np.hypot(rows - 96, columns) > 64].any()


def breast(patient, boxes, **marks):
    findings = [{"view": view, "x": x, "y": 5, "score": score} for view in marks for x, score in marks[view]]
    lesions = {view: [[left, 0, left + 10, 10] for left in lefts] for view, lefts in boxes.items()}
    return {"patient": patient, "label": 1, "probability": 0.5, "CC": "c", "MLO": "m"} | {
        "lesions": lesions,
        "findings": findings,
    }


def test_the_froc_of_a_worked_example():
    rows = [
        breast("a", {"CC": [0], "MLO": [0]}, CC=[(0, 0.9), (9, 0.85)], MLO=[(10, 0.8), (5, 0.6)]),
        breast("b", {"CC": [0, 20]}, CC=[(25, 0.7), (50, 0.6)], MLO=[(50, 0.99)]),
        breast("c", {"MLO": [0]}, CC=[(5, 0.99)], MLO=[(50, 0.5)]),
        breast("d", {"CC": [0]}, CC=[(50, 0.4), (5, 0.3), (60, 0.1)]),
        breast("e", {"CC": [0, 5]}, CC=[(7, 0.95)]),
        breast("no box", {}, CC=[(5, 0.99)]),
        breast("not scored", {"CC": [0]}) | {"probability": None},
    ]
    found = score_findings(rows)
    assert found["counts"] == {"patients": 5, "views": 6, "lesions": 8, "views_without_a_box": 6}
    values = [found[key]["value"] for key in ("first_finding_in_a_box", "lesions_hit", "false_marks_per_view")]
    assert values == [3 / 6, 6 / 8, 5 / 6]
    assert found["froc"] == {
        "score": [0.95, 0.9, 0.7, 0.6, 0.3, 0.1],
        "false_marks_per_view": [count / 6 for count in (0, 0, 1, 2, 4, 5)],
        "sensitivity": [count / 8 for count in (2, 3, 4, 5, 6, 6)],
    }
    at_rates = {rate: 8 * result["value"] for rate, result in found["sensitivity_at_false_marks"].items()}
    assert at_rates == {"0.1": 3, "0.25": 4, "0.5": 5, "1": 6, "2": 6}
    assert score_findings(rows[5:]) is None
    assert "too few" in score_findings(rows[3:4])["lesions_hit"]["note"]


def test_intervals_go_by_patient():
    rows = [breast(str(number), {"CC": [0]}, CC=[(5 + number % 2 * 50, 0.5)]) for number in range(100)]
    once, repeated = (score_findings(rows * times)["first_finding_in_a_box"] for times in (1, 4))
    assert once == repeated == pytest.approx({"value": 0.5, "low": 0.4, "high": 0.6}, abs=0.015)
    assert score_findings(rows[1::2])["lesions_hit"]["value"] == 0
