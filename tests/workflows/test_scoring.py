import gc
import json
import logging
import shutil

import numpy as np
import pydicom
import pytest
import torch
from PIL import Image
from sklearn.metrics import brier_score_loss, f1_score, roc_auc_score

from monai_mvfusion import load_transform
from monai_mvfusion.cohort.datalist import DataList, load_datalist
from monai_mvfusion.cohort.index import find_breasts
from monai_mvfusion.cohort.phantoms import write_phantoms
from monai_mvfusion.errors import InputError
from monai_mvfusion.imaging import prepare
from monai_mvfusion.inference.int8 import Int8Network
from monai_mvfusion.networks import MultiViewFusionNet
from monai_mvfusion.workflows import Predictor, evaluate, init, predict, quantize, runtime
from monai_mvfusion.workflows.explanations import Explainer, breast_name
from tests.support import open_to_others, probabilities, read_rows


def test_the_fast_path_gives_the_plain_networks_answer(trained_run, phantoms):
    breasts = load_datalist(phantoms / "list.json").resolved()
    with Predictor(trained_run) as fast, Predictor(trained_run, precision="fp32") as exact, torch.no_grad():
        load = load_transform(trained_run)
        images = torch.stack([load(breast)["image"].as_tensor() for breast in breasts])
        plain = exact.model.network()(images).softmax(1)[:, 1].tolist()
        assert [row["probability"] for row in exact.score(breasts)] == pytest.approx(plain, abs=1e-4)
        rows = fast.score(breasts)
        assert [row["probability"] for row in rows] == pytest.approx(plain, abs=0.01)
        assert [row["prediction"] for row in rows] == [row["probability"] >= fast.settings.threshold for row in rows]
        with pytest.raises(InputError, match="at least one view"):
            fast.score([{"cc": "a.dcm"}])


def test_evaluate_agrees_with_predict_and_scikit_learn(trained_run, phantoms, tmp_path):
    metrics = evaluate(trained_run, phantoms / "list.json", out=tmp_path, section="all")
    assert metrics == json.loads((tmp_path / "metrics.json").read_text())
    datalist, rows = load_datalist(phantoms / "list.json"), read_rows(tmp_path / "predictions.csv")
    assert {row["patient"] for row in rows} == {item["patient"] for item in datalist.items("test")}
    assert metrics["left_out"]["breasts"] == len(datalist.items("training", "validation"))

    label, probability, prediction = (
        np.array([float(row[key]) for row in rows]) for key in ("label", "probability", "prediction")
    )
    assert metrics["auc"]["value"] == pytest.approx(roc_auc_score(label, probability))
    assert metrics["macro_f1"]["value"] == pytest.approx(f1_score(label, prediction, average="macro"))
    assert metrics["brier"]["value"] == pytest.approx(brier_score_loss(label, probability))
    assert all(row["probability_CC"] != row["probability_MLO"] for row in rows)

    evaluated = probabilities(tmp_path / "predictions.csv")
    predicted = probabilities(predict(trained_run, phantoms / "images", out=tmp_path / "predicted"))
    assert evaluated == pytest.approx({breast: predicted[breast] for breast in evaluated}, abs=2e-3)
    marks = {row["patient"]: row["seen_by_model"] for row in read_rows(tmp_path / "predicted" / "predictions.csv")}
    tested = {row["patient"] for row in rows}
    assert marks == {item["patient"]: "" if item["patient"] in tested else "same image" for item in datalist.items()}


def test_training_patients_are_known_by_their_pixels_under_other_names(trained_run, phantoms, tmp_path):
    seen = load_datalist(phantoms / "list.json").items("training")
    renamed = [item | {"patient": f"new {item['patient']}"} for item in seen]
    DataList(shutil.copytree(phantoms / "images", tmp_path / "copy"), {"test": renamed}).save(tmp_path / "list.json")
    with pytest.raises(InputError, match="None remains"):
        evaluate(trained_run, tmp_path / "list.json", out=tmp_path, match_ids=False)


def test_other_people_with_equal_ids_can_be_declared(trained_run, phantoms, tmp_path):
    datalist = load_datalist(phantoms / "list.json")
    for item in datalist.items("test"):
        item["patient"] = datalist.items("training")[0]["patient"]
    DataList(datalist.root, {"unlabelled": datalist.items("test")}).save(tmp_path / "list.json")
    with pytest.raises(InputError, match="--section all"):
        evaluate(trained_run, tmp_path / "list.json", out=tmp_path)
    with pytest.raises(InputError, match="--match-ids False"):
        evaluate(trained_run, tmp_path / "list.json", out=tmp_path, section="all")
    assert (
        evaluate(trained_run, tmp_path / "list.json", out=tmp_path, section="all", match_ids=False)["left_out"][
            "breasts"
        ]
        == 0
    )


def test_one_bad_file_costs_only_its_breast(trained_run, tmp_path):
    write_phantoms(tmp_path, patients=2, seed=5)
    first, second = sorted((tmp_path / "images").iterdir())
    (first / "L-CC.dcm").write_bytes((first / "L-CC.dcm").read_bytes()[:9000])
    (first / "R-MLO.dcm").unlink()
    (second / "notes.txt").write_text("not an image")
    rows = read_rows(predict(trained_run, tmp_path / "images", out=tmp_path / "out", heatmaps=True, dicom=True))
    assert rows[0]["status"].startswith("not scored: CC") and rows[0]["probability"] == rows[0]["prediction"] == ""
    assert [row["status"] for row in rows[1:]] == ["single view: CC only", "ok", "ok"]
    assert any("notes.txt" in row["path"] for row in read_rows(tmp_path / "out" / "skipped.csv"))
    assert [Image.open(file).size for file in (tmp_path / "out" / "heatmaps").iterdir()] == [(256, 320)] * 5
    modalities = [pydicom.dcmread(file).Modality for file in (tmp_path / "out" / "dicom").rglob("*.dcm")]
    assert (len(modalities), modalities.count("SR")) == (8, 3)
    assert open_to_others(tmp_path / "out") == []


def test_an_interrupted_prediction_carries_on(trained_run, phantoms, tmp_path, monkeypatch, caplog):
    expected = probabilities(predict(trained_run, phantoms / "list.json", out=tmp_path / "whole"))
    forward, sizes = runtime.FastNetwork.forward, []

    def stop_at_second_batch(network, image):
        sizes.append(len(image))
        if len(sizes) == 2:
            raise KeyboardInterrupt
        return forward(network, image)

    monkeypatch.setattr(runtime.FastNetwork, "forward", stop_at_second_batch)
    with pytest.raises(KeyboardInterrupt):
        predict(trained_run, phantoms / "list.json", out=tmp_path / "out")
    assert not (tmp_path / "out" / "predictions.csv").exists()
    with next((tmp_path / "out").glob(".unfinished/*")).open("a") as journal:
        journal.write('["half a li')
    with caplog.at_level(logging.INFO, "monai_mvfusion"):
        assert probabilities(predict(trained_run, phantoms / "list.json", out=tmp_path / "out")) == expected
    assert f"{sizes[0]} of 60 breasts are already scored" in caplog.text
    assert sizes[0] + sum(sizes[2:]) == 60
    assert not (tmp_path / "out" / ".unfinished").exists()


def test_int8_is_asked_for_checked_and_tied_to_its_weights(run_copy, phantoms, tmp_path, monkeypatch, caplog):
    def scores(**ids):
        return probabilities(predict(run_copy, phantoms / "list.json", out=tmp_path / "out", **ids))

    with pytest.raises(InputError, match="mvfusion quantize"):
        scores(int8=True)
    monkeypatch.setattr("monai_mvfusion.workflows.commands.quantize.CALIBRATION_BREASTS", 8)
    with monkeypatch.context() as patch:
        patch.setattr(Int8Network, "__call__", lambda network, image: {"logits": torch.zeros(len(image), 2)})
        with pytest.raises(InputError, match=r"refused: validation AUC is 0\.5000"):
            quantize(run_copy)
    assert not list(run_copy.glob("models/*.onnx"))

    quantize(run_copy)
    assert not logging.root.filters and "pre-processing" not in caplog.text
    plain, fast = scores(), scores(int8=True)
    assert fast != plain and fast == pytest.approx(plain, abs=0.1)
    weights = torch.load(run_copy / "models" / "model.pt")
    weights["classifier.bias"] += 1
    torch.save(weights, run_copy / "models" / "model.pt")
    with pytest.raises(InputError, match="present weights"):
        scores(int8=True)


def test_an_untrained_or_damaged_bundle_says_so(run_copy, phantoms, tmp_path):
    def refused(model, message):
        with pytest.raises(InputError, match=message):
            predict(model, phantoms / "images", out=tmp_path / "out")

    refused(init(tmp_path / "fresh"), "holds no trained model")
    with pytest.raises(InputError, match="not an empty folder"):
        init(run_copy)
    file = run_copy / "models" / "settings.json"
    settings = json.loads(file.read_text())
    for change, message in [
        ({"format": 3}, "Upgrade the package"),
        ({"preprocessing": settings["preprocessing"] | {"version": 99}}, "Upgrade the package"),
        ({"threshold": "$1"}, r"settings\.json: threshold cannot be"),
        ({"network": settings["network"] | {"aggregation": "average"}}, "does not fit the network"),
    ]:
        file.write_text(json.dumps(settings | change))
        refused(run_copy, message)


def test_a_patient_id_cannot_steer_a_file_name():
    names = {
        breast_name({"patient": patient, "study": "", "laterality": "L"}) for patient in ("../a", "..\\a", "-" * 300)
    }
    assert len(names) == 3
    assert all(name.replace("_", "").isalnum() and len(name) < 60 for name in names)


def test_a_reused_folder_never_mixes_two_results(trained_run, tmp_path):
    write_phantoms(tmp_path, patients=1, seed=5)
    out = tmp_path / "out"
    predict(trained_run, tmp_path / "images", out=out, heatmaps=True)
    (out / "heatmaps" / "mine.png").touch()
    predict(trained_run, tmp_path / "images", out=out)
    assert [file.name for file in (out / "heatmaps").iterdir()] == ["mine.png"]
    assert len(list(out.glob("earlier-1/heatmaps/*.png"))) == 4
    with pytest.raises(InputError, match="another command's results"):
        evaluate(trained_run, out=out)
    (tmp_path / "predictions.csv").write_text("mine")
    with pytest.raises(InputError, match=r"predictions\.csv is in the way"):
        predict(trained_run, tmp_path / "images", out=tmp_path)


def test_an_interruption_leaves_the_earlier_result_as_it_was(trained_run, tmp_path, monkeypatch):
    for name, seed in (("first", 5), ("second", 6)):
        write_phantoms(tmp_path / name, patients=1, seed=seed)
    out, write, drawn = tmp_path / "out", Explainer.write, []

    def results():
        return {file: file.read_bytes() for file in (*out.glob("*.csv"), *out.glob("heatmaps/*"))}

    def stop_at_second_breast(explainer, row, *rest):
        drawn.append(row["laterality"])
        if len(drawn) == 2:
            raise KeyboardInterrupt
        return write(explainer, row, *rest)

    predict(trained_run, tmp_path / "first" / "images", out=out, heatmaps=True)
    before = results()
    monkeypatch.setattr(Explainer, "write", stop_at_second_breast)
    with pytest.raises(KeyboardInterrupt):
        predict(trained_run, tmp_path / "second" / "images", out=out, heatmaps=True)
    assert results() == before and open_to_others(out) == []
    predict(trained_run, tmp_path / "second" / "images", out=out, heatmaps=True)
    assert drawn == ["L", "R", "R"]
    assert len(results()) == len(before) and not results().keys() & {file for file in before if file.suffix == ".png"}
    assert {file: (out / "earlier-1" / file.relative_to(out)).read_bytes() for file in before} == before


def test_evaluate_says_what_it_could_not_score_or_measure(trained_run, phantoms, tmp_path):
    datalist = load_datalist(phantoms / "list.json")
    del datalist.sections["test"][4:]
    datalist.items("test")[0]["status"] = "CC: blank"
    datalist.save(tmp_path / "list.json")
    notes = " ".join(evaluate(trained_run, tmp_path / "list.json", out=tmp_path / "out")["notes"])
    assert "1 of 4 breasts could not be scored" in notes and "Too few patients were scored to give an AUC" in notes
    assert open_to_others(tmp_path / "out") == []


def test_a_list_whose_images_have_all_moved_is_an_error(trained_run, phantoms, tmp_path):
    with pytest.raises(InputError, match=r"(?s)120 files .* --dataset-dir"):
        predict(trained_run, phantoms / "list.json", out=tmp_path / "out", dataset_dir=tmp_path)


def test_heatmaps_keep_no_network_alive_after_their_predictor(trained_run, phantoms, tmp_path):
    def networks():
        gc.collect()
        return sum(type(thing) is MultiViewFusionNet for thing in gc.get_objects())

    before = networks()
    with Predictor(trained_run) as predictor:
        (breast,) = predictor.score(load_datalist(phantoms / "list.json").resolved()[:1])
        assert len(predictor.explain(breast, tmp_path)) == 2
    del predictor
    assert networks() <= before


def test_heatmaps_use_the_views_that_were_prepared_for_scoring(trained_run, tmp_path, monkeypatch):
    write_phantoms(tmp_path, patients=2, seed=6)
    layouts, layout_of = [], prepare.layout_of
    monkeypatch.setattr(prepare, "layout_of", lambda *args, **keys: layouts.append(1) or layout_of(*args, **keys))
    predict(trained_run, tmp_path / "images", out=tmp_path / "out", heatmaps=True, precision="fp32")
    assert len(layouts) == len(list((tmp_path / "out" / "heatmaps").iterdir())) == 8
    with Predictor(trained_run, precision="fp32") as predictor:
        last = predictor.score(find_breasts(tmp_path / "images").resolved())[-1]
        for file in predictor.explain(last, tmp_path / "alone"):
            assert file.read_bytes() == (tmp_path / "out" / "heatmaps" / file.name).read_bytes()
