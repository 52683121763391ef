"""A study's questions through the commands: other classes, exams, prevalence, embeddings and the files for a paper."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pydicom
import pytest
import torch
from sklearn.metrics import cohen_kappa_score

from monai_mvfusion import load_network, load_transform
from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.errors import InputError
from monai_mvfusion.integrations.flare import write_job
from monai_mvfusion.integrations.label.served import ServedModel
from monai_mvfusion.integrations.label.store import read_label
from monai_mvfusion.integrations.label.workspace import open_workspace
from monai_mvfusion.task import Task
from monai_mvfusion.workflows import Settings, calibrate, crossval, evaluate, export, predict, train, verify
from tests.support import TINY

GRADES = Task.parse("low,middle,high")


def few_breasts(source, folder):
    datalist = load_datalist(source)
    items = [datalist.items()[0] | {"status": "unreadable"}, *datalist.items()[1:4]]
    replace(datalist, sections={"unlabelled": items}).save(folder / "few.json")
    return folder / "few.json"


def test_an_evaluation_of_three_classes_with_the_files_for_a_paper(graded, tmp_path):
    metrics = evaluate(graded / "run", out=tmp_path, heatmaps=True)
    table = pd.read_csv(tmp_path / "predictions.csv")
    assert table[[f"probability_{name}" for name in GRADES.classes]].sum(axis=1).tolist() == pytest.approx(
        [1] * 22, abs=1e-5
    )
    kappa = cohen_kappa_score(table.label, table.prediction, weights="quadratic", labels=[0, 1, 2])
    assert metrics["kappa"]["value"] == pytest.approx(kappa)
    assert (table.list_label == (table.labelled_class == "high")).all()
    assert len(pd.read_csv(tmp_path / "exams.csv")) == metrics["exams"]["counts"]["exams"] == 11

    cohort = pd.read_csv(tmp_path / "cohort.csv").set_index("characteristic")
    assert cohort.loc["class", "evaluated"].astype(int).tolist() == np.bincount(table.label).tolist()
    steps = pd.read_csv(tmp_path / "flow.csv").query("unit == 'breasts'")["count"].tolist()
    assert (steps[0], steps[0] - sum(steps[1:-1]), steps[-1]) == (60, 22, 22)
    assert {"confusion.png", "roc.svg"} < {file.name for file in (tmp_path / "figures").iterdir()}
    pictures, review = list((tmp_path / "heatmaps").iterdir()), (tmp_path / "errors.html").read_text()
    assert len(pictures) == 2 * (table.label != table.prediction).sum() > 0
    assert all(f'src="heatmaps/{picture.name}"' in review for picture in pictures)


def test_embeddings_are_the_classifiers_input_and_dicom_has_each_class(graded, phantoms, tmp_path):
    few = few_breasts(phantoms / "list.json", tmp_path)
    table = pd.read_csv(
        predict(graded / "run", few, out=tmp_path / "out", embeddings=True, dicom=True, precision="fp32")
    )
    vectors, probabilities = np.load(tmp_path / "out" / "embeddings.npy"), table.filter(like="probability_").to_numpy()
    assert "label" not in table  # the list's are of another task
    assert np.isnan(vectors[0]).all()
    network, load = load_network(graded / "run"), load_transform(graded / "run")
    seen = []
    network.classifier.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    with torch.no_grad():
        logits = network(torch.stack([load(item)["image"] for item in load_datalist(few).resolved()[1:]]))
    assert vectors[1:] == pytest.approx(seen[0].numpy(), abs=1e-3)
    assert probabilities[1:] == pytest.approx(logits.softmax(1).numpy(), abs=1e-4)

    numbers = [
        float(item.MeasuredValueSequence[0].FloatingPointValue)
        for file in (tmp_path / "out" / "dicom").glob("*report.dcm")
        for item in pydicom.dcmread(file).ContentSequence[-1].ContentSequence[0].ContentSequence
        if item.ConceptNameCodeSequence[0].CodeMeaning == "Probability that the breast is middle"
    ]
    assert sorted(numbers) == pytest.approx(sorted(table.probability_middle[1:]))


def test_what_makes_no_sense_for_a_task_is_refused_before_any_work(graded, phantoms, trained_run, tmp_path):
    out, listed = tmp_path / "out", graded / "list.json"
    refusals = {
        "--sensitivity needs two classes": lambda: train(listed, out, sensitivity=0.9, **TINY),
        "cannot serve both": lambda: train(phantoms / "list.json", out, sensitivity=0.9, specificity=0.9, **TINY),
        "--prevalence needs two classes": lambda: calibrate(graded / "run", out=out, prevalence=0.01),
        "such as 0.005": lambda: evaluate(trained_run, out=out, prevalence=5),
        "--classes 'benign,suspicious'": lambda: evaluate(trained_run, listed, out=out),
        "federation needs two classes": lambda: write_job(["a", "b"], out, classes="A,B,C"),
        "--embeddings cannot be used with --int8": lambda: predict(
            trained_run, listed, out=out, embeddings=True, int8=True
        ),
    }
    for message, work in refusals.items():
        with pytest.raises(InputError, match=message):
            work()
        assert not out.exists()


def test_a_prevalence_restates_probabilities_and_a_specificity_sets_the_threshold(trained_run, phantoms, tmp_path):
    validation = load_datalist(phantoms / "list.json").items("validation")
    share, few = np.mean([item["label"] for item in validation]), few_breasts(phantoms / "list.json", tmp_path)
    table = pd.read_csv(predict(trained_run, few, out=tmp_path / "out", prevalence=0.01))[1:]
    odds = table.probability / (1 - table.probability) * (0.01 / 0.99) / (share / (1 - share))
    assert table.probability_at_prevalence.tolist() == pytest.approx((odds / (1 + odds)).tolist())

    settings = calibrate(trained_run, out=tmp_path / "run", specificity=1, prevalence=0.01)
    assert (settings.outcome.prevalence, settings.recipe.specificity) == (0.01, 1)
    assert settings.threshold < Settings.read(trained_run / "models" / "settings.json").threshold / 3


def test_label_serves_and_stores_the_models_classes(graded, phantoms, trained_run, tmp_path):
    (tmp_path / "upload.json").write_text('{"label": "Middle"}')
    with open_workspace(tmp_path / "out", graded / "run", phantoms / "images") as workspace:
        model = ServedModel(workspace)
        breast = model.next_to_label()
        model.close()
        workspace.labels.save(breast["id"], breast, read_label(tmp_path / "upload.json", GRADES))
    assert tuple(breast["probabilities"]) == GRADES.classes
    assert pd.read_csv(workspace.labels.table).label.tolist() == ["middle"]
    with (
        pytest.raises(InputError, match="is for labels of low"),
        open_workspace(tmp_path / "out", trained_run, phantoms / "images"),
    ):
        pass
    (tmp_path / "upload.json").write_text('{"label": 2}')
    assert read_label(tmp_path / "upload.json", Task.parse("1,2,3")) == 1


@pytest.mark.slow
def test_three_classes_go_through_export_calibration_and_fine_tuning_for_two(graded, phantoms, tmp_path):
    verify(export(graded / "run", out=tmp_path / "model.zip"))
    with zipfile.ZipFile(tmp_path / "model.zip") as zipped:
        metadata, card = json.loads(zipped.read("model/configs/metadata.json")), zipped.read("model/docs/README.md")
    assert metadata["network_data_format"]["outputs"]["pred"]["channel_def"] == {"0": "low", "1": "middle", "2": "high"}
    assert b"| Quadratic kappa |" in card and b"suspicious" not in card
    assert len(calibrate(tmp_path / "model.zip", graded / "list.json", out=tmp_path / "local").thresholds) == 2
    tuned = train(phantoms / "list.json", tmp_path / "tuned", start_from=graded / "run", epochs=1)
    assert (tuned.class_names, tuned.network.num_classes) == (("benign", "suspicious"), 2)


@pytest.mark.slow
def test_three_classes_are_cross_validated_with_the_default_recipe(graded, tmp_path):
    metrics = crossval(graded / "list.json", tmp_path, folds=2, heatmaps=True, image_size=[96, 48])
    table = pd.read_csv(tmp_path / "predictions.csv")
    assert (table.groupby("patient").fold.nunique() == 1).all() and set(table.fold) == {1, 2}
    assert metrics["kappa"]["value"] == pytest.approx(
        cohen_kappa_score(table.label, table.prediction, weights="quadratic")
    )
    assert metrics["kappa"]["low"] > 0  # the highest class has a mass
    assert (metrics["shortcuts"]["fitted_on"], metrics["shortcuts"]["strongest"]) == ("the other folds", "label")
    assert len(list((tmp_path / "heatmaps").iterdir())) == 2 * (table.label != table.prediction).sum()
