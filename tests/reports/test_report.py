from base64 import b64decode
from html.parser import HTMLParser

import cv2
import numpy as np
import pytest

from monai_mvfusion.evaluation.metrics import METRICS, score_rows
from monai_mvfusion.evaluation.shortcuts import check_shortcuts
from monai_mvfusion.imaging import prepare_view
from monai_mvfusion.reports import charts
from monai_mvfusion.reports.report import write_report
from monai_mvfusion.task import DEFAULT_TASK
from tests.evaluation.cases import cohort, scored
from tests.reports.dicom_cases import scored_breast

MARKUP = '<em>"x" & $\\frac{$ {{ 7 * 7 }}</em>'
EPOCH = {"train_loss": 0.2, "val_loss": 0.3, "val_auc": None, "val_macro_f1": 0.5, "learning_rate": 1e-3}
HISTORY = [EPOCH | {"epoch": epoch} for epoch in (1, 2)]
PREPROCESSING = {"image_size": [64, 32], "crop": True}


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)
        self.text = " ".join(self.text.split())
        self.images = {tag["alt"]: tag["src"] for name, tag in self.tags if name == "img"}

    def handle_starttag(self, name, attributes):
        self.tags.append((name, dict(attributes)))

    def handle_data(self, data):
        self.text += f" {data}"


def report(folder, rows, **changes):
    settings = {"preprocessing": PREPROCESSING}
    arguments = {"title": "T", "settings": settings, "histories": [], "cohort": {}, "notes": [], "demo": False}
    metrics = score_rows(rows) | {"shortcuts": check_shortcuts(rows, [], DEFAULT_TASK)}
    write_report(folder / "report.html", rows=rows, metrics=metrics, **arguments | changes)
    return Page((folder / "report.html").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    rows = cohort(60, **{MARKUP: [MARKUP] * 116 + ["rare"] * 4})
    for row in rows:
        row |= {"probability_CC": 0.5, "prediction_CC": 1, "probability_MLO": 0.1, "prediction_MLO": 0}
        row["headers"] = {"scanner": f"model {row['label']}"}
    rows[0] |= scored_breast(folder) | {"patient": MARKUP, "label": 1, "probability": 0.001, "prediction": 0}
    rows[1] |= {"CC": str(folder / "moved.dcm"), "label": 0, "probability": 0.999, "prediction": 1}
    page = report(
        folder,
        rows,
        title=MARKUP,
        settings={"seed": 41, "preprocessing": PREPROCESSING, "versions": {"torch": "2.9", "a": {"b": MARKUP}}},
        histories=[HISTORY, HISTORY],
        cohort={"training": {"patients": 1200, "breasts": 2345, "classes": {"benign": 2000, "suspicious": 345}}},
        notes=[MARKUP],
    )
    return rows, page


def test_the_page_gives_every_figure_count_and_setting(full):
    rows, page = full
    metrics = score_rows(rows)
    for metric, name in METRICS.items():
        assert "{} {value:.3f} {low:.3f} to {high:.3f}".format(name, **metrics[metric]) in page.text
    assert f"Labelled suspicious {metrics['confusion']['false_negative']} " in page.text
    expected = ["training 1,200 2,345 2,000 345", "seed 41", "torch 2.9", "CC only 0.500", "rare 4", "not for sharing"]
    assert [text for text in expected if text not in page.text] == []
    assert "Demonstration" not in page.text
    assert {"ROC curve", "Precision and recall", "Reliability", "Loss", "Validation scores"} < set(page.images)


def test_a_shortcut_is_named_above_the_figures(full):
    assert "Possible shortcut: scanner (header)." in full[1].text.partition("ROC AUC")[0]


def test_user_text_stays_text_and_nothing_is_fetched(full):
    _, page = full
    assert page.text.count(MARKUP) == 8
    assert not {"em", "script", "link"} & {name for name, _ in page.tags}
    assert all(source.startswith("data:") for source in page.images.values())


def test_the_worst_errors_come_first_as_the_network_saw_them(full):
    rows, page = full
    missed, false_alarms = page.text.split("but called")[1:]
    assert missed.split("Probability")[1].startswith(" 0.001")
    assert false_alarms.split("Probability")[1].startswith(" 0.999")
    shown = cv2.imdecode(np.frombuffer(b64decode(page.images["MLO view"].split(",")[1]), np.uint8), 0)
    assert np.abs(shown / 255 - prepare_view(rows[0]["MLO"], (64, 32)).pixels).mean() < 0.01


@pytest.mark.parametrize(("labels", "reason"), [([], "no breast has both"), ([0] * 6, "one class only")])
def test_too_little_data_still_gives_a_page_that_says_why(tmp_path, labels, reason):
    page = report(tmp_path, scored(labels, [0.1] * len(labels)), demo=True)
    assert f"No curves are drawn ({reason}" in page.text
    assert "Demonstration only" in page.text
    assert "without its training history" in page.text
    assert page.images == {}


def test_the_charts_mark_the_real_operating_point_and_bins():
    labels, probabilities = np.array([0, 0, 0, 0, 1, 1]), np.array([0.02, 0.04, 0.06, 0.92, 0.08, 0.98])
    roc, precision = (
        chart(labels, probabilities, probabilities > 0.5).axes[0].lines[-1].get_xydata().tolist()
        for chart in (charts.roc_chart, charts.precision_recall_chart)
    )
    assert (roc, precision) == ([[0.25, 0.5]], [[0.5, 0.5]])
    reliability = charts.reliability_chart(labels, probabilities, "dense").axes[0].lines[-1].get_xydata()
    assert reliability == pytest.approx(np.array([[0.05, 0.25], [0.95, 0.5]]))
