"""What the models learn, and do not learn, from phantoms."""

import json

import numpy as np
import pytest

from monai_mvfusion.cohort.index import build_datalist
from monai_mvfusion.cohort.phantoms import write_phantoms
from monai_mvfusion.reports.paper_tables import TABLES
from monai_mvfusion.workflows import Predictor, ablate, crossval, evaluate, train
from tests.support import TINY, python, read_rows

pytestmark = pytest.mark.slow


def phantom_list(folder, split="70:15:15", **options):
    return build_datalist(folder / "images", labels=write_phantoms(folder, **options), split=split)


def test_the_demo_learns_and_its_first_findings_lie_on_the_lesion(tmp_path):
    done = python("-m", "monai_mvfusion", "demo", "--out", tmp_path)
    assert done.stdout.strip().endswith("report.html"), done.stderr
    assert json.loads((tmp_path / "evaluation" / "metrics.json").read_text())["auc"]["value"] >= 0.9

    breasts = phantom_list(tmp_path / "new", patients=40, seed=9).resolved()
    lesions = {
        str(tmp_path / "new" / "images" / row["path"]): row for row in read_rows(tmp_path / "new" / "lesions.csv")
    }
    with Predictor(tmp_path / "run") as predictor:
        scored = predictor.score([breast for breast in breasts if breast["label"]])
    hits = {"L": [], "R": []}
    for breast in scored:
        for finding in (finding for finding in breast["findings"] if finding["rank"] == 1):
            lesion = lesions[breast[finding["view"]]]
            distance = np.hypot(finding["y"] - int(lesion["row"]), finding["x"] - int(lesion["column"]))
            hits[breast["laterality"]].append(distance <= int(lesion["radius"]))
    print({side: f"{sum(found)} of {len(found)}" for side, found in hits.items()})
    assert min(map(np.mean, hits.values())) >= 0.9


def test_two_views_tell_what_one_cannot(tmp_path):
    phantom_list(tmp_path, "50:10:40", patients=250, task="two-view").save(tmp_path / "list.json")
    train(tmp_path / "list.json", tmp_path / "run", image_size=[64, 32])
    views = evaluate(tmp_path / "run", out=tmp_path / "out")["single_view"]
    print({name: views[name]["auc"] for name in ("both", "CC", "MLO")})
    assert views["both"]["auc"]["value"] >= 0.9
    assert [views[view]["auc"]["value"] for view in ("CC", "MLO")] == pytest.approx([0.5, 0.5], abs=0.12)


def test_labels_shuffled_by_patient_give_chance(tmp_path):
    datalist = phantom_list(tmp_path, patients=80)
    patients = sorted({item["patient"] for item in datalist.items()})
    labels, aucs = {(item["patient"], item["laterality"]): item["label"] for item in datalist.items()}, []
    # One shuffle's AUC has a deviation of about 0.05, which would hide a small leak or feign one.
    for seed in range(6):
        donor = dict(zip(patients, np.random.default_rng(seed).permutation(patients), strict=True))
        for item in datalist.items():
            item["label"] = labels[donor[item["patient"]], item["laterality"]]
        datalist.save(tmp_path / "list.json")
        metrics = crossval(tmp_path / "list.json", tmp_path / f"out-{seed}", folds=3, epochs=4, image_size=[64, 32])
        aucs.append(metrics["auc"]["value"])
    print(aucs)
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(("table", "rows"), [("fusion", 10), ("skip", 8)])
def test_each_ablation_table_runs_whole(phantoms, tmp_path, table, rows):
    ids = {name: value for name, value in TINY.items() if name != TABLES[table].held} | {"epochs": 1}
    ablate(phantoms / "list.json", tmp_path, table=table, seeds=1, **ids)
    assert len(read_rows(tmp_path / "ablation.csv")) == len(list(tmp_path.glob("runs/*/models/model.pt"))) == rows
