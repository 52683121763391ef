from monai_mvfusion.cohort.datalist import DataList
from monai_mvfusion.reports.cohort import cohort_table, flow
from monai_mvfusion.task import DEFAULT_TASK


def breast(patient, **more):
    return {"patient": patient, "study": "S", "laterality": "L", "CC": "cc", "MLO": "mlo", "label": 0} | more


def test_the_cohorts_table_counts_each_section():
    training = [breast(f"P{age // 2}", extra={"age": str(age)}, label=age % 2) for age in range(40, 61)]
    table = cohort_table({"training": training, "test": [breast("Q", CC=None)]}, DEFAULT_TASK)
    cells = {(row["characteristic"], row["value"]): (row["training"], row["test"]) for row in table}
    assert (cells["patients", ""], cells["breasts", ""], cells["class", "suspicious"]) == ((11, 1), (21, 1), (10, 0))
    assert (cells["age", "median (quartiles)"], cells["age", "(blank)"]) == (("50 (45 to 55)", ""), (0, 1))
    assert cells["views (header)", "MLO"] == (0, 1)


def test_every_file_and_breast_is_in_one_step_of_the_flow(tmp_path):
    unlabelled = {key: value for key, value in breast("new").items() if key != "label"}
    scored, failed, known = breast("A"), breast("B"), breast("C")
    sections = {
        "training": [breast("T")],
        "test": [scored, failed, known],
        "unlabelled": [unlabelled, breast("blank", status="blank", CC=None), breast("leak")],
    }
    skipped = [{"path": "x", "reason": "spot view: one"}, {"path": "y", "reason": "spot view: another"}]
    rows = [scored | {"probability": 0.5}, failed | {"probability": None}]
    steps = [(step["step"], step["count"]) for step in flow(DataList(tmp_path, sections, skipped), rows, [known])]
    reasons = [
        "unusable",
        "no label",
        "set aside",
        "in the training section",
        "patient known to the model",
        "not scored",
    ]
    assert steps[:4] == [("found", 15), ("left out: spot view", 2), ("in a breast", 13), ("in the list", 7)]
    assert steps[4:] == [*((f"left out: {reason}", 1) for reason in reasons), ("evaluated", 1)]
