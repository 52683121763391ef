import csv

import numpy as np
import pytest

from monai_mvfusion.reports.tables import PREDICTION_COLUMNS, write_csv, write_predictions

ROW = {"patient": "007", "study": "S", "laterality": "L", "probability": 0.25, "prediction": 0, "status": "ok"}


def read(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def test_unlabelled_predictions_have_the_fixed_columns_only(tmp_path):
    write_predictions(tmp_path / "new" / "p.csv", iter([ROW | {"CC": "/a.dcm", "label": None}]))
    assert read(tmp_path / "new" / "p.csv") == [{column: str(ROW[column]) for column in PREDICTION_COLUMNS}]


def test_the_last_row_can_add_columns_and_digits_survive(tmp_path):
    last = ROW | {"label": np.int64(0), "probability_CC": np.float32(1 / 3), "note": "demonstration"}
    write_predictions(tmp_path / "p.csv", iter([ROW | {"probability": None}, last]))
    first, second = read(tmp_path / "p.csv")
    assert (first["probability"], first["label"], second["label"], second["note"]) == ("", "", "0", "demonstration")
    assert float(second["probability_CC"]) == float(np.float32(1 / 3))


@pytest.mark.parametrize("text", ["=1+1", "+1", "-2+3", "@SUM(A1)", "\t=1+1"])
def test_formulas_stay_text_and_negative_numbers_stay_numbers(tmp_path, text):
    write_csv(tmp_path / "t.csv", [text, "gain"], [{text: text, "gain": np.float32(-0.5)}])
    assert read(tmp_path / "t.csv") == [{f"'{text}": f"'{text}", "gain": "-0.5"}]


def test_the_lists_columns_are_kept_and_never_pass_for_ours(tmp_path):
    extra = {"age": "61", "Label": "malignant", "fold": "a", "list_fold": "b", "probability_x": "1"}
    write_predictions(tmp_path / "p.csv", [ROW | {"fold": 2, "extra": extra}])
    renamed = {"list_Label": "malignant", "list_list_fold": "a", "list_fold": "b", "list_probability_x": "1"}
    assert read(tmp_path / "p.csv") == [{key: str(ROW[key]) for key in ROW} | {"fold": "2", "age": "61"} | renamed]


def test_awkward_text_comes_back_unchanged(tmp_path):
    write_predictions(tmp_path / "p.csv", [ROW | {"patient": 'Zoë, "B"\n=2'}])
    assert read(tmp_path / "p.csv")[0]["patient"] == 'Zoë, "B"\n=2'


def test_a_failure_midway_leaves_the_earlier_file(tmp_path):
    def interrupted():
        yield ROW | {"patient": "other"}
        raise KeyboardInterrupt

    write_predictions(tmp_path / "p.csv", [ROW])
    with pytest.raises(KeyboardInterrupt):
        write_predictions(tmp_path / "p.csv", interrupted())
    assert [row["patient"] for row in read(tmp_path / "p.csv")] == ["007"]
    assert [path.name for path in tmp_path.iterdir()] == ["p.csv"]
