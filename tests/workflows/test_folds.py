"""A cross-validation with a frozen backbone, and its folder as a model."""

import json
import shutil
import zipfile
from dataclasses import replace
from io import BytesIO

import monai.bundle
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scipy.special import logit

from monai_mvfusion import MultiViewFusionNet, load_network, load_transform
from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.errors import InputError
from monai_mvfusion.evaluation.decisions import fit_decisions
from monai_mvfusion.runs.model import save_tensors
from monai_mvfusion.workflows import Settings, calibrate, crossval, evaluate, export, predict, quantize, train, verify
from tests.networks.families import timm_model
from tests.support import probabilities, read_rows

FOLDS = (1, 2)


@pytest.fixture(scope="module")
def study(phantoms, tmp_path_factory):
    """`list.json` has the phantoms but for their validation section, which is `others.json`; `cv` is its result."""
    folder, listed = tmp_path_factory.mktemp("folds"), load_datalist(phantoms / "list.json")
    others = listed.items("validation")
    replace(listed, sections=listed.sections | {"validation": []}).save(folder / "list.json")
    replace(listed, sections={"test": others}).save(folder / "others.json")
    save_file(timm_model("test_vit2").state_dict(), folder / "weights.safetensors")
    crossval(folder / "list.json", folder / "cv", heatmaps=True, **options(folder))
    return folder


def options(folder):
    network = {"backbone": "test_vit2", "blocks": 2, "pretrained": folder / "weights.safetensors"}
    return network | {"folds": len(FOLDS), "epochs": 3, "image_size": [64, 32], "precision": "fp32"}


def settings_of(run):
    return Settings.read(run / "models" / "settings.json")


def images_of(model, items):
    load = load_transform(model)
    return torch.stack([load(item)["image"].as_tensor() for item in items])


def raw_margins(run, items):
    """From the images, with no cache, and with the run's own calibration taken out."""
    logits, outcome = load_network(run)(images_of(run, items)).detach().double(), settings_of(run).outcome
    return ((logits[:, 1] - logits[:, 0] - outcome.calibration_intercept) / outcome.calibration_slope).numpy()


def fitted(margins, items):
    return fit_decisions(np.stack([0 * margins, margins], axis=1), [item["label"] for item in items])


@pytest.fixture(scope="module")
def held_out(study):
    """For each fold, its held-out breasts and its raw margins for them."""
    items = [load_datalist(study / "cv" / f"fold-{fold}.json").resolved("test") for fold in FOLDS]
    return [(own, raw_margins(study / "cv" / f"fold-{fold}", own)) for fold, own in zip(FOLDS, items, strict=True)]


def test_a_frozen_fold_trains_on_all_the_others_and_its_labels_decide_none_of_its_scores(study, held_out):
    rows = {(row["patient"], row["laterality"]): row for row in read_rows(study / "cv" / "predictions.csv")}
    for fold, (items, margins), (other_items, other_margins) in zip(FOLDS, held_out, held_out[::-1], strict=True):
        run = study / "cv" / f"fold-{fold}"
        trained = json.loads((run / "private" / "seen.json").read_text())["trained"]
        assert {mark for mark in trained if mark.startswith("patient:")} == {
            f"patient:{item['patient']}" for item in other_items
        }
        assert settings_of(run).outcome.best_epoch == 3
        history = json.loads((run / "logs" / "history.json").read_text())
        assert ["val_auc" in epoch for epoch in history] == [True, False, True]
        fit, own = fitted(other_margins, other_items), [rows[item["patient"], item["laterality"]] for item in items]
        alone = raw_margins(run, [item | {"MLO": None} for item in items])
        for column, raw in (("probability", margins), ("probability_CC", alone)):
            expected = fit.calibration.slope * raw + fit.calibration.intercept
            np.testing.assert_allclose(logit([float(row[column]) for row in own]), expected, atol=0.02)
        assert [int(row["prediction"]) for row in own] == [
            float(row["probability"]) >= fit.thresholds[0] for row in own
        ]
    errors = [row for row in rows.values() if row["prediction"] != row["label"]]
    assert len(list((study / "cv" / "heatmaps").iterdir())) == 2 * len(errors) > 0


def test_the_model_is_the_mean_of_the_folds_calibrated_on_all_out_of_fold_scores(study, held_out, tmp_path):
    model, others = study / "cv", load_datalist(study / "others.json").resolved()
    fit = fitted(np.concatenate([margins for _, margins in held_out]), held_out[0][0] + held_out[1][0])
    mean = np.mean([raw_margins(model / f"fold-{fold}", others) for fold in FOLDS], axis=0)
    table = predict(model, study / "others.json", out=tmp_path, heatmaps=True, embeddings=True, precision="fp32")
    found = logit([probabilities(table)[item["patient"], item["laterality"]] for item in others])
    np.testing.assert_allclose(found, fit.calibration.slope * mean + fit.calibration.intercept, atol=0.02)
    assert settings_of(model).threshold == pytest.approx(fit.thresholds[0], abs=0.01)
    assert np.load(tmp_path / "embeddings.npy").shape == (len(others), load_network(model).classifier.in_features)
    assert read_rows(tmp_path / "findings.csv")
    one, both = (
        sum(".blocks." in name for name in load_network(run).state_dict()) for run in (model / "fold-1", model)
    )
    assert one == both > 0


def test_scores_calibrated_after_one_pass_are_those_of_the_pass_that_draws_heatmaps(study, tmp_path):
    again = shutil.copytree(study / "cv", tmp_path / "cv")
    crossval(study / "list.json", again, **options(study))
    for row, drawn in zip(*(read_rows(run / "predictions.csv") for run in (again, study / "cv")), strict=True):
        assert row["prediction"] == drawn["prediction"]
        for column in ("probability", "probability_CC", "probability_MLO"):
            assert float(row[column]) == pytest.approx(float(drawn[column]), abs=1e-4)


def test_a_fold_that_is_stopped_between_its_validations_carries_on_to_the_same_scores(study, tmp_path, monkeypatch):
    def stop_after_epoch_2(path, content):
        save_tensors(path, content)
        if len(content["history"]) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("monai_mvfusion.workflows.checkpoints.save_tensors", stop_after_epoch_2)
        crossval(study / "list.json", tmp_path, **options(study))
    crossval(study / "list.json", tmp_path, **options(study))
    expected = probabilities(study / "cv" / "predictions.csv")
    assert probabilities(tmp_path / "predictions.csv") == pytest.approx(expected, abs=1e-4)


def test_another_seed_never_runs_the_backbone(study, tmp_path, monkeypatch):
    monkeypatch.setattr(MultiViewFusionNet, "encode", lambda *_: pytest.fail("the backbone ran"))
    metrics = crossval(study / "list.json", tmp_path, seed=1, heatmaps=True, **options(study) | {"epochs": 1})
    assert metrics["single_view"]["counts"] == {key: metrics["counts"][key] for key in metrics["single_view"]["counts"]}


def test_it_is_evaluated_only_on_other_patients_with_one_backbone_pass_a_view(study, phantoms, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="has seen every patient of its list"):
        evaluate(study / "cv", out=tmp_path)
    with pytest.raises(InputError, match="None remains"):
        evaluate(study / "cv", study / "list.json", section="all", out=tmp_path)
    views, encode = [], MultiViewFusionNet.encode

    def counted(network, given):
        views.extend(view for view in given if view.shape[1:] == (64, 32))
        return encode(network, given)

    monkeypatch.setattr(MultiViewFusionNet, "encode", counted)
    evaluate(study / "cv", phantoms / "list.json", section="all", out=tmp_path, precision="fp32")
    rows, others = read_rows(tmp_path / "predictions.csv"), load_datalist(study / "others.json").resolved()
    assert len(views) == 2 * len(rows) == 2 * len(others)
    alone = load_network(study / "cv")(images_of(study / "cv", [item | {"CC": None} for item in others]))
    assert [float(row["probability_MLO"]) for row in rows] == pytest.approx(alone.softmax(1)[:, 1].tolist(), abs=1e-4)


@pytest.mark.filterwarnings("ignore:`torch.jit", "ignore:parsing config_file")
def test_its_export_has_the_out_of_fold_figures_and_opens_everywhere(study, tmp_path):
    exported = export(study / "cv", out=tmp_path / "model.zip")
    verify(exported)
    with zipfile.ZipFile(exported) as zipped:
        card, scripted = zipped.read("model/docs/README.md").decode(), zipped.read("model/models/model.ts")
        zipped.extractall(tmp_path)
    auc = json.loads((study / "cv" / "metrics.json").read_text())["auc"]["value"]
    assert "| Out-of-fold | Value" in card and f"| ROC AUC | {auc:.3f}" in card and "test section" not in card
    assert not any(item["patient"] in card for item in load_datalist(study / "list.json").items())
    for bundle in (tmp_path / "model", study / "cv", study / "cv" / "fold-2"):
        inputs = json.loads((bundle / "configs" / "metadata.json").read_text())["network_data_format"]["inputs"]
        assert inputs["image"]["spatial_shape"] == [64, 32]
    image = torch.rand(2, 2, 64, 32)
    for network in (torch.jit.load(BytesIO(scripted)), monai.bundle.load("model", bundle_dir=tmp_path, device="cpu")):
        torch.testing.assert_close(network.eval()(image), load_network(study / "cv")(image), atol=1e-4, rtol=0)


def test_it_gets_another_threshold_from_its_out_of_fold_scores(study, held_out, tmp_path):
    settings = calibrate(study / "cv", out=tmp_path / "run", sensitivity=1.0)
    positives = [margin for items, own in held_out for item, margin in zip(items, own, strict=True) if item["label"]]
    everyone, outcome = np.concatenate([margins for _, margins in held_out]), settings.outcome
    cut = (logit(settings.threshold) - outcome.calibration_intercept) / outcome.calibration_slope
    assert (everyone >= cut).sum() == (everyone >= min(positives)).sum()
    assert settings.folds and (tmp_path / "run" / "private" / "out_of_fold.json").exists()
    with pytest.raises(InputError, match="With no list"):
        calibrate(study / "cv", study / "list.json", section="all", out=tmp_path / "again")


def test_it_is_quantised_and_monais_own_command_runs_it(study, tmp_path):
    pytest.importorskip("onnxruntime")
    model = shutil.copytree(study / "cv", tmp_path / "cv")
    quantize(model)
    fast = probabilities(predict(model, study / "others.json", out=tmp_path / "int8", int8=True))
    config, ids = str(model / "configs" / "inference.json"), {"datalist": str(study / "others.json")}
    monai.bundle.run("inference", config_file=config, logging_file=False, precision="fp32", **ids)
    assert probabilities(model / "predictions" / "predictions.csv") == pytest.approx(fast, abs=0.05)


def test_a_training_starts_from_its_first_fold_and_never_replaces_it(study, phantoms, tmp_path):
    with pytest.raises(InputError, match="it is a cross-validation"):
        train(phantoms / "list.json", study / "cv")
    train(phantoms / "list.json", tmp_path, start_from=study / "cv", epochs=1, learning_rate=1e-9)
    tuned, first = (load_network(run).finder.reduce.weight for run in (tmp_path, study / "cv" / "fold-1"))
    torch.testing.assert_close(tuned, first)
    seen = json.loads((tmp_path / "private" / "seen.json").read_text())["trained"]
    assert all(f"patient:{item['patient']}" in seen for item in load_datalist(study / "list.json").items())


def test_folds_that_were_never_joined_say_how(study, tmp_path):
    shutil.copytree(study / "cv" / "fold-1", tmp_path / "fold-1")
    with pytest.raises(InputError, match="Run the same `mvfusion crossval` command again"):
        load_network(tmp_path)
