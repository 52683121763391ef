"""comparison.html: two sets of scores side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from monai_mvfusion.cohort.tables.scores import Side
from monai_mvfusion.evaluation.comparison import Matched
from monai_mvfusion.evaluation.metrics import as_scores, metric_names, probability_table
from monai_mvfusion.files import StrPath
from monai_mvfusion.reports import charts
from monai_mvfusion.reports.pages import embedded, write_page
from monai_mvfusion.task import Task


def write_comparison(path: StrPath, a: Side, b: Side, matched: Matched, result: Mapping[str, Any]) -> None:
    """Write the page for a `compare_sides` result, and its charts into figures/."""
    task, labels = Task.parse(result["classes"]), np.array([row["label"] for row in matched.a])
    sides = {"A": (a, matched.a), "B": (b, matched.b)}
    figures = {}
    if task.binary and len(set(labels)) == 2:
        curves = {
            name: (
                probability_table(rows, task)[:, 1] if side.has_scores else None,
                np.array([row["prediction"] for row in rows]) if side.has_calls else None,
            )
            for name, (side, rows) in sides.items()
        }
        figures["roc"] = charts.paired_roc_chart(labels, curves)
    elif not task.binary:
        for name, (side, rows) in sides.items():
            if side.has_calls:
                figures[f"confusion_{name}"] = charts.confusion_chart(np.array(as_scores(rows, task).confusion), task)
            if side.has_scores and len(set(labels)) > 1:
                figures[f"roc_{name}"] = charts.class_roc_chart(labels, probability_table(rows, task), task)
    write_page(
        path,
        "comparison.html",
        title="Comparison",
        demo=result["demo"],
        result=result,
        metric_names=metric_names(task),
        curves=embedded(figures, beside=path),
        calls_only=[name for name, (side, _) in sides.items() if task.binary and not side.has_scores],
    )
