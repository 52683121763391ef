"""What was corrected in an image reaches whoever reads its score, and an image with no breast gets none."""

import shutil

import numpy as np
import pydicom
import pytest

from monai_mvfusion.cohort.index import build_datalist
from monai_mvfusion.inference.scores import score_each_view
from monai_mvfusion.workflows import Predictor, predict
from tests.support import read_rows

TURNED_BACK = "the image was a negative and was turned back"


@pytest.fixture
def export(phantoms, tmp_path):
    """One patient, whose left MLO is a negative and whose right CC is noise."""
    folder = shutil.copytree(phantoms / "images" / "PHANTOM-0-0000", tmp_path / "export")
    noise = np.random.default_rng(0).integers(0, 4096, (320, 256), np.uint16)
    for name, change in (("L-MLO.dcm", lambda pixels: 4095 - pixels), ("R-CC.dcm", lambda _: noise)):
        dataset = pydicom.dcmread(folder / name)
        dataset.PixelData = change(dataset.pixel_array).tobytes()
        dataset.save_as(folder / name)
    return folder


def test_predict_reports_a_correction_everywhere(trained_run, export, tmp_path, caplog):
    left, right = read_rows(predict(trained_run, export, out=tmp_path / "out", dicom=True))
    assert left["status"] == f"check: MLO: {TURNED_BACK}"
    assert (right["probability"], right["status"][:25]) == ("", "not scored: CC: no breast")
    assert f"1  {TURNED_BACK}" in caplog.text
    results = [path.read_bytes() for path in (tmp_path / "out" / "dicom").iterdir()]
    assert len(results) == 3
    assert all(f"Status: {left['status']}".encode() in result for result in results)


def test_a_negative_is_flagged_and_scored_like_its_positive_from_the_cache(trained_run, phantoms, export):
    left, right = sorted(build_datalist(export).resolved(), key=lambda item: item["laterality"])
    assert left["flags"] == [f"{TURNED_BACK}: MLO"]
    assert "no breast" in right["status"]
    sound = {view: str(phantoms / "images" / "PHANTOM-0-0000" / f"L-{view}.dcm") for view in ("CC", "MLO")}
    with Predictor(trained_run, precision="fp32") as predictor:
        predictor.settings.preprocessing.transform("write")(left)
        turned, plain = score_each_view(predictor.evaluator, predictor.settings, [left, sound])
        (single,) = predictor.score([{"MLO": left["MLO"]}])
    assert (turned["status"], plain["status"]) == (f"check: MLO: {TURNED_BACK}", "ok")
    assert single["status"] == f"single view: MLO only; check: MLO: {TURNED_BACK}"
    for key in ("probability", "probability_CC", "probability_MLO"):
        assert turned[key] == pytest.approx(plain[key], abs=1e-4)
