import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics as sk

from monai_mvfusion.cohort.datalist import DataList
from monai_mvfusion.cohort.tables.scores import ScoreTable, Side
from monai_mvfusion.errors import InputError
from monai_mvfusion.evaluation.comparison import compare_sides, match
from monai_mvfusion.reports.tables import write_exams, write_predictions
from monai_mvfusion.runs.seen import Seen, mark_seen
from monai_mvfusion.task import DEFAULT_TASK, Task
from monai_mvfusion.workflows import compare
from tests.evaluation.cases import DENSITY, cohort, graded_cohort, scored

ROWS = [row | {"study": "S"} for row in cohort(60)]
FRAME = pd.DataFrame(ROWS)


def compared(folder, table, *, column="", rows=ROWS, task=DEFAULT_TASK):
    """Our predictions against a table, with no page."""
    write_predictions(folder / "predictions.csv", rows, task)
    if isinstance(table, pd.DataFrame):
        table.to_csv(folder / "other.csv", index=False, sep=";", decimal=",")
        table = folder / "other.csv"
    a, b = (ScoreTable.open(source).read(task) for source in (str(folder), f"{table}{column}"))
    return compare_sides(a, b, match(a, b, task), task)


def test_two_evaluations_are_matched_and_their_difference_is_b_minus_a(tmp_path):
    better = [row | {"probability": row["probability"] ** (1 - 0.4 * row["label"])} for row in ROWS[:9:-1]]
    write_predictions(tmp_path / "<a>" / "predictions.csv", ROWS[:-4])
    write_predictions(tmp_path / "b" / "predictions.csv", better)
    result = compare(tmp_path / "<a>", tmp_path / "b" / "predictions.csv", out=tmp_path / "out")
    assert result == json.loads((tmp_path / "out" / "comparison.json").read_text())
    assert [result["counts"][key] for key in ("breasts", "only_a", "only_b")] == [106, 10, 4]
    old, new = (sk.roc_auc_score(f.label, f.probability) for f in (FRAME[10:-4], pd.DataFrame(better[4:])))
    difference = result["auc_difference"]
    assert difference["value"] == pytest.approx(new - old)
    assert difference["low"] > 0 and difference["p"] < 0.01
    assert (result["sensitivity_difference"]["value"], result["sensitivity_difference"]["p"]) == (0, 1)
    page = (tmp_path / "out" / "comparison.html").read_text()
    assert f"{new - old:+.3f}" in page and "&lt;a&gt;" in page and 'alt="ROC curves"' in page


def rejections(patients, cohorts):
    """Two equally good models, whose errors are alike in a patient's two breasts and partly shared."""
    found = []
    for seed in range(cohorts):
        random = np.random.default_rng(seed)
        labels, owners = np.repeat(random.random(patients) < 0.3, 2), np.repeat(np.arange(patients), 2)
        shared, *own = 0.9 * random.normal(size=(3, patients))[:, owners] + 0.44 * random.normal(size=(3, len(owners)))
        a, b = (
            Side("", scored(labels, expit(1.2 * labels + 0.7 * (shared + noise) - 0.6), patients=owners), *[True] * 4)
            for noise in own
        )
        result = compare_sides(a, b, match(a, b, DEFAULT_TASK), DEFAULT_TASK)
        tests = {name: test for name, test in result.items() if name.endswith("_difference")}
        assert all((test["p"] < 0.05) == (test["low"] > 0 or test["high"] < 0) for test in tests.values())
        found.append({name: test["p"] < 0.05 for name, test in tests.items()})
    return pd.DataFrame(found).mean()


def test_a_true_null_is_rejected_one_time_in_twenty():
    assert 0.03 <= rejections(60, 150).mean() <= 0.07


@pytest.mark.slow
@pytest.mark.parametrize("patients", [60, 200])
def test_the_null_at_length(patients):
    print(patients, (shares := rejections(patients, 1000)).to_dict())
    assert shares.between(0.03, 0.07).all()


def test_a_readers_calls_give_no_metric_that_needs_scores(tmp_path):
    calls = np.where(FRAME.probability > 0.2, "Malignant", "benign")
    sides = FRAME.laterality.map({"L": "Left", "R": "right"})
    result = compared(tmp_path, pd.DataFrame({"Patient ID": FRAME.patient, "Side": sides, "Dr B": calls}))
    assert list(result["b"]) == ["source", "auc", "macro_f1", "sensitivity", "specificity"]
    expected = sk.recall_score(FRAME.label, calls == "Malignant") - sk.recall_score(FRAME.label, FRAME.prediction)
    assert result["sensitivity_difference"]["value"] == pytest.approx(expected)


def test_another_tools_scores_count_by_their_order_and_no_threshold_is_made_up(tmp_path):
    table = FRAME[["patient", "laterality"]].assign(prediction=100 * FRAME.probability - 20.5)
    result = compared(tmp_path, pd.concat([table, table]))
    assert [name for name in result if name.endswith("_difference")] == ["auc_difference", "pr_auc_difference"]
    assert result["auc_difference"]["value"] == 0


def test_a_column_of_the_list_in_which_birads_0_is_no_score(tmp_path):
    grades = np.array(["2", "3", "4A", "BI-RADS 4c", "5"])[np.digitize(FRAME.probability, [0.1, 0.2, 0.4, 0.6])]
    grades[:3] = "0"
    items = [row | {"CC": "a.dcm", "extra": {"birads": str(grade)}} for row, grade in zip(ROWS, grades, strict=True)]
    DataList(tmp_path, {"test": [item | {"status": None} for item in items]}).save(tmp_path / "list.json")
    result = compared(tmp_path, tmp_path / "list.json", column=":birads")
    expected = sk.roc_auc_score(FRAME.label[3:], np.digitize(FRAME.probability[3:], [0.1, 0.2, 0.4, 0.6]))
    assert (result["b"]["auc"]["value"], result["counts"]["only_a"]) == (pytest.approx(expected), 3)
    with pytest.raises(InputError, match="Name one of the list's columns"):
        compared(tmp_path, tmp_path / "list.json")


def test_a_table_with_no_side_is_compared_by_exam(tmp_path):
    write_exams(tmp_path / "exams.csv", ROWS, DEFAULT_TASK)
    for table in (tmp_path / "exams.csv", FRAME.groupby("patient").probability.max().rename("risk").reset_index()):
        result = compared(tmp_path, table)
        assert (result["counts"]["exams"], result["auc_difference"]["value"]) == (60, 0)


def test_classes_that_are_numbers_are_names_in_a_readers_table_and_places_in_ours(tmp_path):
    task = Task.parse("1,2,3,4")
    rows = [row | task.score(list(row["probabilities"].values()), (0.7, 1.5, 2.3)) for row in graded_cohort(80)]
    frame = pd.DataFrame(rows)
    result = compared(tmp_path, frame[["patient", "laterality"]].assign(call=frame.label + 1), rows=rows, task=task)
    kappa = sk.cohen_kappa_score(frame.label, frame.prediction, weights="quadratic")
    assert result["kappa_difference"]["value"] == pytest.approx(1 - kappa)
    assert "auc_difference" not in result


def test_more_classes_are_known_by_their_columns_and_never_mixed_with_two(tmp_path):
    write_predictions(tmp_path / "a.csv", graded_cohort(80), DENSITY)
    result = compare(tmp_path / "a.csv", tmp_path / "a.csv", out=tmp_path / "out")
    assert (result["classes"], result["auc_difference"]["p"]) == (list("ABCD"), 1)
    write_predictions(tmp_path / "predictions.csv", ROWS)
    (tmp_path / "metrics.json").write_text('{"format": 1}')
    with pytest.raises(InputError, match="not of one task"):
        compare(tmp_path / "a.csv", tmp_path, out=tmp_path / "out")


OWN = FRAME[["patient", "laterality", "probability"]]


@pytest.mark.parametrize(
    ("table", "column", "message"),
    [
        (OWN.assign(label=1 - FRAME.label), "", "different labels to patient P00000, laterality L"),
        (pd.concat([OWN, OWN.assign(probability=0.5)]), "", "row 122 has a second, different result"),
        (OWN.assign(patient="X" + OWN.patient), "", r"nothing in common.*\(XP00000, L\)"),
        (OWN.assign(probability=7), "", "row 2: '7' in column 'probability' is not a probability"),
        (OWN.assign(laterality="both"), "", "row 2 needs a patient and a side"),
        (OWN.assign(label="maybe"), "", "'maybe' in column 'label' is not one of"),
        (OWN.assign(probability=["benign", "bening"] * 60), ":probability", "row 3: 'bening' in column"),
        (OWN.drop(columns="patient"), "", "no patient column"),
        (OWN.drop(columns="probability").assign(x=1, y=2), "", "Name the column"),
        (OWN, ":probabilty", "Did you mean 'probability'"),
        ("absent.csv", "", "no such file"),
    ],
)
def test_a_table_that_cannot_be_matched_says_why(tmp_path, table, column, message):
    with pytest.raises(InputError, match=message):
        compared(tmp_path, table, column=column)


def test_patients_whom_a_model_has_seen_are_marked_left_out_and_counted(tmp_path):
    rows = [row | {"CC": f"/{at}.dcm", "MLO": None, "checksums": {"CC": f"c{at}"}} for at, row in enumerate(ROWS)]
    seen = Seen(trained=frozenset(["bytes:c0"]), validated=frozenset([f"patient:{rows[2]['patient']}"]))
    marked = mark_seen(rows, seen)
    assert [row.get("seen_by_model") for row in marked[:5]] == ["same image"] * 2 + ["same ID"] * 2 + [None]

    write_predictions(tmp_path / "a.csv", ROWS)
    write_predictions(tmp_path / "b.csv", marked)
    write_exams(tmp_path / "exams.csv", marked, DEFAULT_TASK)
    write_predictions(tmp_path / "few.csv", marked[:4])
    a, b, exams, few = (
        ScoreTable.open(f"{tmp_path / name}.csv").read(DEFAULT_TASK) for name in ("a", "b", "exams", "few")
    )
    matched = match(a, b, DEFAULT_TASK)
    assert {row["patient"] for row in matched.a} == {row["patient"] for row in ROWS[4:]}
    assert (matched.left_out["seen"], matched.left_out["unlabelled"]) == (4, 0)
    assert match(b, a, DEFAULT_TASK, match_ids=False).left_out["seen"] == 2
    assert match(a, exams, DEFAULT_TASK).left_out["seen"] == 2
    with pytest.raises(InputError, match="trained or validated on"):
        match(a, few, DEFAULT_TASK)
