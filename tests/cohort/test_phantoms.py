import numpy as np
import pydicom
import pytest

from monai_mvfusion.cohort.phantoms import write_phantoms
from tests.support import read_rows


def test_a_lesion_is_where_the_table_says_and_only_in_positive_breasts(tmp_path):
    labels = read_rows(write_phantoms(tmp_path, patients=6))
    lesions = read_rows(tmp_path / "lesions.csv")
    positive = [row for row in labels if row["label"] == "1"]
    assert len(positive) == 6
    assert {row["path"] for row in lesions} == {
        f"{row['patient']}/{row['laterality']}-{view}.dcm" for row in positive for view in ("CC", "MLO")
    }
    for lesion in lesions:
        dataset = pydicom.dcmread(tmp_path / "images" / lesion["path"])
        pixels = (
            4095 - dataset.pixel_array if dataset.PhotometricInterpretation == "MONOCHROME1" else dataset.pixel_array
        )
        assert pixels[int(lesion["row"]), int(lesion["column"])] > 1.3 * np.median(pixels[pixels > 0])


def test_one_view_of_the_two_view_task_tells_nothing(tmp_path):
    labels = np.array(
        [
            int(row["label"])
            for row in read_rows(write_phantoms(tmp_path, patients=100, shape=(40, 32), task="two-view"))
        ]
    )
    depths = [
        int(row["column"]) if "/L-" in row["path"] else 31 - int(row["column"])
        for row in read_rows(tmp_path / "lesions.csv")
    ]
    cc_far, mlo_far = (np.reshape(depths, (-1, 2)) > 8).T
    assert np.array_equal(cc_far == mlo_far, labels == 1)
    assert [labels[far].mean() for far in (cc_far, mlo_far)] == pytest.approx([0.5, 0.5], abs=0.1)
