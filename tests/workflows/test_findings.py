"""Findings through the commands, and back to the pixels of the image as stored."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from monai_mvfusion import MultiViewFusionNet
from monai_mvfusion.cohort.index import build_datalist, find_breasts
from monai_mvfusion.cohort.phantoms import write_phantoms
from monai_mvfusion.evaluation.findings import ViewMap
from monai_mvfusion.imaging import Placement, display, read_mammogram
from monai_mvfusion.workflows import Predictor, evaluate, explanations, predict, train
from monai_mvfusion.workflows.explanations import ExplainedView, Explainer
from tests.integrations.host_cases import cut_short
from tests.support import TINY, read_rows


@given(x=st.integers(90, 150), y=st.integers(90, 150), step=st.sampled_from([1, 3]))
def test_a_planted_peak_leads_back_to_its_stored_pixel_in_every_orientation(x, y, step):
    rows, columns = np.indices((280, 250))
    planted = np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / (2 * 8**2))
    for turns, mirrored in np.ndindex(4, 2):
        placement = Placement(planted.shape, turns, bool(mirrored), (5, 245, 30, 222))
        odds = placement.cut(planted).reshape(48, 5, 24, 8).mean(axis=(1, 3))
        found = ViewMap.of_finder(np.log(odds + 1e-12), (96, 48), np.ones((96, 48), bool))
        view = ExplainedView("CC", found, placement, None)
        assert [(finding["x"], finding["y"]) for finding in view.findings] == [(x, y)]
        red, _, blue = view.drawn_on(display.Display(np.zeros((280 // step, 250 // step), np.uint8), step)).T
        middle = np.argwhere((red > 40) & (blue == 0)).mean(axis=0)
        assert middle == pytest.approx([x / step, y / step], abs=2)


@pytest.fixture(scope="module")
def boxed(phantoms, tmp_path_factory):
    """A list with boxes, and a tiny network with a finder."""
    folder = tmp_path_factory.mktemp("boxed")
    tables = {"labels": phantoms / "labels.csv", "lesions": phantoms / "lesions.csv"}
    build_datalist(phantoms / "images", split="40:20:40", **tables).save(folder / "list.json")
    ids = {"backbone": "test_vit", "blocks": 1, "pretrained": False, "image_size": [120, 60], "epochs": 1}
    train(folder / "list.json", folder / "run", **ids)
    return folder


def test_predict_finds_from_one_pass_and_one_decoding_also_when_resumed(boxed, tmp_path, monkeypatch):
    write_phantoms(tmp_path, patients=1, seed=5)
    (images,), out = (tmp_path / "images").iterdir(), tmp_path / "out"
    (images / "R-CC.dcm").unlink()
    with Predictor(boxed / "run", precision="fp32") as predictor:
        expected = [found for row in predictor.score(find_breasts(images).resolved()) for found in row["findings"]]

    write, encode, encoded = Explainer.write, MultiViewFusionNet.encode, []
    monkeypatch.setattr(MultiViewFusionNet, "encode", lambda net, views: encoded.extend(views) or encode(net, views))
    monkeypatch.setattr(explanations, "read_mammogram", lambda path: pytest.fail("decoded twice"))
    monkeypatch.setattr(display, "LONGEST_SIDE", 200)

    def stop_at_the_right(explainer, row, views):
        if row["laterality"] == "R":
            raise KeyboardInterrupt
        return write(explainer, row, views)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Explainer, "write", stop_at_the_right)
        predict(boxed / "run", images, out=out, heatmaps=True, precision="fp32")
    assert sum(view.shape == (1, 120, 60) for view in encoded) == 3
    predict(boxed / "run", images, out=out, heatmaps=True, precision="fp32")

    rows = read_rows(out / "findings.csv")
    assert list(rows[0]) == ["patient", "study", "laterality", "view", "path", "rank", "x", "y", "score"]
    assert [row["path"] for row in rows if row["rank"] == "1"] == ["L-CC.dcm", "L-MLO.dcm", "R-MLO.dcm"]
    for key in ("rank", "x", "y", "score"):
        assert [float(row[key]) for row in rows] == pytest.approx([found[key] for found in expected], abs=1e-4)
    assert [Image.open(file).size for file in (out / "heatmaps").iterdir()] == [(128, 160)] * 3


def test_findings_name_the_spare_image_that_was_scored(boxed, tmp_path):
    write_phantoms(tmp_path, patients=1, seed=5)
    (images,) = (tmp_path / "images").iterdir()
    shutil.copy(images / "L-CC.dcm", images / "repeat.dcm")
    chosen = find_breasts(images).items()[0]["CC"]
    cut_short(images / chosen)
    predict(boxed / "run", images, out=tmp_path / "out", heatmaps=True)
    named = {row["path"] for row in read_rows(tmp_path / "out" / "findings.csv")}
    assert named == {file.name for file in images.iterdir()} - {chosen}


def test_explain_draws_the_same_from_kept_maps_as_from_new_ones(boxed, phantoms, tmp_path, monkeypatch):
    first, second = find_breasts(next((phantoms / "images").iterdir())).resolved()
    with Predictor(boxed / "run", precision="fp32") as predictor:
        (scored,) = predictor.score([first])
        with monkeypatch.context() as patch:
            patch.setattr(MultiViewFusionNet, "encode", lambda *_: pytest.fail("a second pass"))
            kept = predictor.explain(scored, tmp_path / "kept")
        predictor.score([second])
        new = predictor.explain(scored, tmp_path / "new")
    assert len(kept) == 2 and [file.read_bytes() for file in kept] == [file.read_bytes() for file in new]


def test_evaluate_reports_the_hits_that_its_findings_and_the_lesion_table_give(boxed, phantoms, tmp_path):
    found = evaluate(boxed / "run", out=tmp_path)["findings"]
    boxes = {row["path"]: row for row in read_rows(phantoms / "lesions.csv")}
    hits = [
        all(
            int(boxes[row["path"]][f"{axis}min"]) <= int(row[axis]) < int(boxes[row["path"]][f"{axis}max"])
            for axis in "xy"
        )
        for row in read_rows(tmp_path / "findings.csv")
        if row["rank"] == "1"
    ]
    assert (found["counts"]["views"], found["first_finding_in_a_box"]["value"]) == (len(hits), np.mean(hits))
    assert any(hits) and found["counts"]["views_without_a_box"] > 0
    assert "Finding the lesion" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "figures" / "froc.png").exists()


def test_an_uncropped_network_without_a_finder_has_findings_in_the_breast_and_full_size_pictures(
    boxed, tmp_path, monkeypatch
):
    monkeypatch.setattr(display, "LONGEST_SIDE", 200)
    ids = {"epochs": 1, "image_size": [96, 96], "crop": False, "pooling": "average", "fusion_point": "middle"}
    train(boxed / "list.json", tmp_path / "run", **TINY | ids)
    write_phantoms(tmp_path, patients=2, seed=5)
    scored = read_rows(predict(tmp_path / "run", tmp_path / "images", out=tmp_path / "out", heatmaps=True))
    probability = {(row["patient"], row["laterality"]): float(row["probability"]) for row in scored}
    rows = read_rows(tmp_path / "out" / "findings.csv")
    assert sum(row["rank"] == "1" for row in rows) == 8
    for row in rows:
        x, y, pixels = int(row["x"]), int(row["y"]), read_mammogram(tmp_path / "images" / row["path"]).pixels
        assert pixels[max(y - 6, 0) : y + 7, max(x - 6, 0) : x + 7].any()  # the outline has a margin for skin
        assert float(row["score"]) <= probability[row["patient"], row["laterality"]]
    assert {Image.open(file).size for file in (tmp_path / "out" / "heatmaps").iterdir()} == {(256, 320)}
