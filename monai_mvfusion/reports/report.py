"""report.html: the evidence for one model on one page that needs no other file and no network.

Each section of the page is a file in templates/parts, and report.html lists them.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from monai_mvfusion.evaluation.metrics import Row, judged_rows, metric_names, probability_table
from monai_mvfusion.files import StrPath
from monai_mvfusion.reports import charts
from monai_mvfusion.reports.errors import worst_errors
from monai_mvfusion.reports.pages import embedded, write_page
from monai_mvfusion.task import Task


def write_report(
    path: StrPath,
    *,
    title: str,
    rows: Sequence[Row],
    metrics: Mapping[str, Any],
    settings: Mapping[str, Any],
    histories: Sequence[charts.History],
    cohort: Mapping[str, Mapping[str, Any]],
    notes: Sequence[str],
    demo: bool,
) -> None:
    """Write the page for `rows` and their `score_rows` result, and its charts of the results into figures/.

    Args:
        histories: one list of epochs for each model.
        cohort: `count_breasts` of each section.
    """
    task, judged = Task.parse(metrics["classes"]), judged_rows(rows)
    figures = _result_charts(judged, metrics, task) if metrics["auc"]["value"] is not None else {}
    froc = {"froc": charts.froc_chart(metrics["findings"])} if "findings" in metrics else {}
    write_page(
        path,
        "report.html",
        title=title,
        task=task,
        metrics=metrics,
        metric_names=metric_names(task),
        cohort=cohort,
        notes=notes,
        demo=demo,
        curves=embedded(figures, beside=path),
        finding_curves=embedded(froc, beside=path),
        training=embedded(_training_charts(histories)) if any(histories) else {},
        trained_models=len(histories),
        errors=worst_errors(judged, task, settings["preprocessing"]),
        has_error_review=any("heatmaps" in row for row in rows),
        settings=_settings_tables(settings),
    )


def _result_charts(rows: Sequence[Row], metrics: Mapping[str, Any], task: Task) -> dict[str, charts.Figure]:
    labels, predictions = (np.array([row[column] for row in rows]) for column in ("label", "prediction"))
    probabilities = probability_table(rows, task)
    if not task.binary:
        return {
            "confusion": charts.confusion_chart(np.array(metrics["confusion"]), task),
            "grades": charts.grades_chart(labels, probabilities, task),
            "roc": charts.class_roc_chart(labels, probabilities, task),
        }
    return {
        "roc": charts.roc_chart(labels, probabilities[:, 1], predictions),
        "precision_recall": charts.precision_recall_chart(labels, probabilities[:, 1], predictions),
        "reliability": charts.reliability_chart(labels, probabilities[:, 1], task.positive),
    }


def _training_charts(histories: Sequence[charts.History]) -> dict[str, charts.Figure]:
    scores = {"val_auc": "ROC AUC", "val_macro_f1": "Macro F1"}
    return {
        "loss": charts.history_chart(histories, {"train_loss": "Training", "val_loss": "Validation"}, "Loss"),
        "scores": charts.history_chart(histories, scores, "Validation score"),
        "rate": charts.history_chart(histories, {"learning_rate": "Learning rate"}, "Learning rate", log=True),
    }


def _settings_tables(settings: Mapping[str, Any]) -> dict[str, list[tuple[str, Any]]]:
    """One table for each top-level group, after one for the settings that are in no group."""
    groups = {name: value for name, value in settings.items() if isinstance(value, Mapping) and value}
    loose = {name: value for name, value in settings.items() if name not in groups}
    return {name: list(_flattened(group)) for name, group in [("", loose), *groups.items()] if group}


def _flattened(group: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in group.items():
        if isinstance(value, Mapping) and value:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
