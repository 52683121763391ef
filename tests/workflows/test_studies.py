import json
from dataclasses import replace

import pytest
import torch
from sklearn.metrics import roc_auc_score

from monai_mvfusion import load_network
from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.errors import InputError
from monai_mvfusion.reports.paper_tables import TABLES
from monai_mvfusion.workflows import Settings, ablate, crossval
from tests.support import TINY, open_to_others, read_rows, snapshot

BRIEF = TINY | {"epochs": 1}


def test_crossval_scores_each_breast_once_with_a_model_that_never_saw_it(phantoms, tmp_path):
    metrics = crossval(phantoms / "list.json", tmp_path, folds=2, **BRIEF)
    rows = read_rows(tmp_path / "predictions.csv")
    everyone = load_datalist(phantoms / "list.json").items()
    assert sorted((row["patient"], row["laterality"]) for row in rows) == sorted(
        (item["patient"], item["laterality"]) for item in everyone
    )
    assert metrics["auc"]["value"] == pytest.approx(
        roc_auc_score([int(row["label"]) for row in rows], [float(row["probability"]) for row in rows])
    )
    for fold in (1, 2):
        seen = json.loads((tmp_path / f"fold-{fold}" / "private" / "seen.json").read_text())
        held_out = {
            f"patient:{item['patient']}" for item in load_datalist(tmp_path / f"fold-{fold}.json").items("test")
        }
        assert len(held_out) == 15 and held_out.isdisjoint(seen["trained"] + seen["validated"])

    image = torch.rand(2, 2, 32, 32)
    *each, joined = (load_network(tmp_path / name)(image).diff() for name in ("fold-1", "fold-2", ""))
    settings = Settings.read(tmp_path / "models" / "settings.json")
    slope, intercept = settings.outcome.calibration_slope, settings.outcome.calibration_intercept
    torch.testing.assert_close(joined, slope * sum(each) / 2 + intercept, atol=1e-4, rtol=1e-4)
    assert not settings.folds.shared_backbone

    assert open_to_others(tmp_path) == []
    first_fold = snapshot(tmp_path / "fold-1")
    (tmp_path / "fold-2" / "models" / "model.pt").unlink()
    assert crossval(phantoms / "list.json", tmp_path, folds=2, **BRIEF) == metrics
    assert snapshot(tmp_path / "fold-1") == first_fold


def test_ablate_trains_each_row_with_its_own_settings(phantoms, tmp_path, monkeypatch):
    two_rows = replace(TABLES["fusion"], held_values=("average",), varied_values=("pre", "post"))
    monkeypatch.setitem(TABLES, "fusion", two_rows)
    written = ablate(phantoms / "list.json", tmp_path, seeds=1, seed=7, **BRIEF)
    assert {path.name for path in written} == {"ablation.csv", "ablation.md", "ablation.png"}
    assert [row["fusion_point"] for row in read_rows(tmp_path / "ablation.csv")] == ["pre", "post"]
    chosen = Settings.read(tmp_path / "runs" / "average-post-seed7" / "models" / "settings.json").choices()
    assert [chosen[name] for name in ("fusion_point", "aggregation", "skip", "seed")] == ["post", "average", "none", 7]
    baseline = Settings.read(tmp_path / "runs" / "average-pre-seed7" / "models" / "settings.json").choices()
    assert {name for name in chosen if chosen[name] != baseline[name]} == {"fusion_point"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table": "skips"}, "Did you mean 'skip'"),
        ({"fusion_point": "last"}, "the fusion table decides it"),
        ({"skip": "both"}, "the fusion table decides it"),
        ({"seeds": 0}, "--seeds cannot be 0"),
        ({"start_from": "run"}, "may have seen"),
        ({"epoch": 1}, "Did you mean '--epochs'"),
    ],
)
def test_mistakes_stop_a_study_before_any_work(phantoms, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        ablate(phantoms / "list.json", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
