import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from monai_mvfusion.reports.ablation import write_ablation
from monai_mvfusion.reports.paper_tables import TABLES
from tests.evaluation.cases import scored

LABELS = np.arange(80) % 2


def runs(skill, seeds=2):
    noise = np.random.default_rng(round(100 * skill)).normal(size=(seeds, len(LABELS)))
    return [scored(LABELS, expit(skill * (LABELS - 0.5) + own)) for own in noise]


def aucs(skill):
    return [roc_auc_score(LABELS, [row["probability"] for row in run]) for run in runs(skill)]


def test_each_fusion_row_is_compared_with_pre_fusion_of_its_own_aggregation(tmp_path):
    skills = {("pre", "average"): 0.2, ("pre", "concat"): 3, ("middle", "average"): 2, ("middle", "concat"): 1}
    variants = [({"fusion_point": point, "aggregation": rule}, runs(skill)) for (point, rule), skill in skills.items()]
    csv_path, markdown_path, plot_path = write_ablation(tmp_path, TABLES["fusion"], variants, demo=False)

    table = pd.read_csv(csv_path, index_col=["fusion_point", "aggregation"])
    average, concat = table.loc["middle", "average"], table.loc["middle", "concat"]
    assert average.auc == pytest.approx(np.mean(aucs(2)))
    assert average.auc_seed_sd == pytest.approx(np.std(aucs(2), ddof=1))
    assert average.auc_gain == pytest.approx(np.mean(aucs(2)) - np.mean(aucs(0.2)))
    assert concat.auc_gain_high < 0 < average.auc_gain_low
    assert table.loc["pre"].auc_gain.isna().all()
    assert table.paper_macro_f1_gain_points.dropna().to_dict() == {
        ("middle", "average"): "VinDr-Mammo +5.29, CMMD +3",
        ("middle", "concat"): "VinDr-Mammo +2.06, CMMD +2.03",
    }
    markdown = markdown_path.read_text(encoding="utf-8")
    assert f"| {100 * average.auc_gain:+.1f} ({100 * average.auc_gain_low:+.1f} to" in markdown
    assert "Demonstration" not in markdown
    assert np.asarray(Image.open(plot_path)).std() > 0


def test_a_tiny_demonstration_with_one_seed_says_what_it_is(tmp_path):
    variants = [({"backbone": "resnet34", "skip": skip}, [runs(1)[0][:6]]) for skip in ("none", "examined", "both")]
    csv_path, markdown_path, _ = write_ablation(tmp_path, TABLES["skip"], variants, demo=True)
    table = pd.read_csv(csv_path)
    assert table[["auc", "auc_seed_sd", "macro_f1_gain"]].isna().all(axis=None)
    assert table.note.str.contains("Demonstration.*too few cases").all()
    markdown = markdown_path.read_text(encoding="utf-8")
    assert all(
        text in markdown for text in ("Demonstration", "† Too few cases", "+1.35 to +2.12", "worse than no skip")
    )
