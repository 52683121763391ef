"""What each release really wrote, rebuilt from git history, keeps working and keeps its scores."""

import json
import logging
import os
import shutil
import subprocess
from pathlib import Path

import monai.bundle
import pytest
import torch

from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.workflows import Settings, calibrate, crossval, evaluate, export, predict, train, verify
from tests.support import probabilities, python, snapshot

RELEASES = {"0.1.0": "09357a1", "0.2.0": "c3227f4"}
TRAINING = {"epochs": 2, "image_size": [96, 48], "learning_rate": 5e-4, "precision": "fp32"}

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:parsing config_file")]


@pytest.fixture(scope="module", params=RELEASES)
def old(request, tmp_path_factory):
    """The folder that build.py filled."""
    source, folder, here = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("old"), Path(__file__).parent
    archive = source / "release.zip"
    subprocess.run(["git", "archive", "-o", archive, RELEASES[request.param]], cwd=here.parents[1], check=True)
    shutil.unpack_archive(archive, source)
    # Its own cache, or today's code would be handed the views that the release prepared.
    env = os.environ | {"PYTHONPATH": str(source), "MVFUSION_CACHE": str(source / "cache")}
    done = python(here / "build.py", request.param, json.dumps(TRAINING), source, cwd=folder, env=env)
    assert done.returncode == 0, done.stderr
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def copy_of(old, tmp_path):
    return lambda name: shutil.copytree(old / name, tmp_path / name)


def scores(model, old, tmp_path):
    return probabilities(predict(model, old / "list.json", out=tmp_path / "scores", precision="fp32"))


def as_before(old, results="predictions", tolerance=1e-4):
    before = probabilities(old / results / "predictions.csv")
    assert max(before.values()) - min(before.values()) > 0.3  # or any input would pass
    return pytest.approx(before, abs=tolerance)


def holds_all_of(now, before):
    if isinstance(before, dict):
        return all(key in now and holds_all_of(now[key], value) for key, value in before.items())
    if isinstance(before, list):
        return len(now) == len(before) and all(map(holds_all_of, now, before))
    return now == before


def test_the_data_list_and_the_settings_open_whole(old, tmp_path):
    load_datalist(old / "list.json").save(tmp_path / "list.json")
    before, now = (json.loads((folder / "list.json").read_text()) for folder in (old, tmp_path))
    assert load_datalist(tmp_path / "list.json").root == old / "phantoms" / "images"
    assert holds_all_of(now, {key: value for key, value in before.items() if key not in ("format", "root")})
    file = old / "run" / "models" / "settings.json"
    before = json.loads(file.read_text())
    assert before.pop("format") == 1
    assert holds_all_of(Settings.read(file).model_dump(mode="json"), before)


@pytest.mark.parametrize("model", ["run", "model.zip"])
def test_a_model_scores_as_it_did(old, model, tmp_path):
    assert scores(old / model, old, tmp_path) == as_before(old)


def test_a_run_is_evaluated_as_it_was_and_still_knows_its_patients(old, tmp_path):
    metrics = evaluate(old / "run", old / "list.json", section="all", out=tmp_path, precision="fp32")
    before = json.loads((old / "evaluation" / "metrics.json").read_text())
    assert probabilities(tmp_path / "predictions.csv") == as_before(old, "evaluation")
    assert metrics["left_out"]["checked"] and metrics["threshold"] == before["threshold"]
    assert metrics.keys() >= before.keys()


def test_its_result_folders_take_the_same_commands_again_and_lose_nothing(old, copy_of):
    predictions, evaluation = copy_of("predictions"), copy_of("evaluation")
    with (predictions / "predictions.csv").open("a") as table:
        table.write("my note")
    predict(old / "run", old / "list.json", out=predictions, precision="fp32")
    evaluate(old / "run", out=evaluation, precision="fp32")
    assert probabilities(predictions / "predictions.csv") == as_before(old)
    assert (predictions / "earlier-1" / "predictions.csv").read_text().endswith("my note")
    assert (evaluation / "earlier-1" / "report.html").read_bytes() == (old / "evaluation" / "report.html").read_bytes()


@pytest.mark.parametrize("model", ["run", "model.zip"])
def test_a_model_is_calibrated_and_fine_tuned_from(old, model, tmp_path):
    calibrate(old / model, old / "list.json", out=tmp_path / "local", sensitivity=1.0, precision="fp32")
    before, after = probabilities(old / "predictions" / "predictions.csv"), scores(tmp_path / "local", old, tmp_path)
    # The same validation breasts give nearly the same calibration again.
    assert after == pytest.approx(before, abs=0.05)

    tuned = train(old / "list.json", tmp_path / "tuned", start_from=old / model, epochs=1, learning_rate=1e-9)
    assert tuned.outcome.finished and tuned.preprocessing.image_size == (96, 48)
    first, second = (torch.load(run / "models" / "model.pt") for run in (old / "run", tmp_path / "tuned"))
    torch.testing.assert_close(second["fine.layer4.1.conv2.weight"], first["fine.layer4.1.conv2.weight"])


def test_the_export_verifies_and_so_does_a_new_one_of_the_run(old, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "monai_mvfusion"):
        verify(old / "model.zip")
        verify(export(old / "run", out=tmp_path / "again.zip"))
    assert caplog.text.count("is whole") == 2


def test_a_cross_validation_becomes_a_model_with_no_new_training(old, copy_of, tmp_path):
    folder = copy_of("crossval")
    folds, before = snapshot(folder / "fold-2"), probabilities(folder / "predictions.csv")
    crossval(old / "list.json", folder, folds=2, **TRAINING | {"epochs": 1, "image_size": [32, 32]})
    assert snapshot(folder / "fold-2") == folds
    assert probabilities(folder / "predictions.csv") == pytest.approx(before, abs=1e-4)
    assert scores(folder, old, tmp_path).keys() == before.keys()


def run_with_monai(run, name, config, **ids):
    monai.bundle.run(name, config_file=str(run / "configs" / config), logging_file=False, **ids)


@pytest.mark.parametrize("runner", ["mvfusion", "monai"])
def test_the_interrupted_run_carries_on_to_the_same_model(old, copy_of, runner, tmp_path, caplog):
    run = copy_of("interrupted")
    with caplog.at_level(logging.INFO, "monai_mvfusion"):
        if runner == "monai":
            run_with_monai(run, "training", "train.json", datalist=str(old / "list.json"), **TRAINING)
        else:
            train(old / "list.json", run, **TRAINING)
        settings = train(old / "list.json", run, **TRAINING)
    assert "Carrying on after epoch 1" in caplog.text and "already finished" in caplog.text
    assert settings.outcome.finished and not settings.edited
    before, now = (json.loads((folder / "logs" / "history.json").read_text()) for folder in (old / "run", run))
    assert {key: now[-1][key] for key in before[-1]} == pytest.approx(before[-1], abs=1e-4)
    assert scores(run, old, tmp_path) == as_before(old, tolerance=1e-3)


def test_monais_own_command_runs_the_runs_configs(old, copy_of):
    run = copy_of("run")
    words = ["--config_file", "inference.json", "--dataset_dir", old / "phantoms" / "images", "--precision", "fp32"]
    done = python("-m", "monai.bundle", "run", "inference", *words, cwd=run / "configs")
    assert done.returncode == 0, done.stderr
    assert probabilities(run / "predictions" / "predictions.csv") == as_before(old)
    run_with_monai(run, "evaluation", "evaluate.json", precision="fp32")
    assert probabilities(run / "evaluation" / "predictions.csv") == as_before(old, "evaluation")
