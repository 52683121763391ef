"""report.html: the evidence for one model on one page that needs no other file and no network."""

from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from heapq import nlargest
from typing import Any

import cv2
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from monai_mvfusion.cohort.datalist import VIEWS
from monai_mvfusion.errors import ImageError
from monai_mvfusion.evaluation.metrics import METRICS, Row, judged_rows
from monai_mvfusion.files import StrPath, write_text
from monai_mvfusion.imaging import prepare_view
from monai_mvfusion.parallel import thread_map
from monai_mvfusion.reports import charts

_ERRORS_OF_EACH_KIND = 4
_PICTURE_HEIGHT = 512


def write_report(
    path: StrPath,
    *,
    title: str,
    rows: Sequence[Row],
    metrics: Mapping[str, Any],
    settings: Mapping[str, Any],
    histories: Sequence[charts.History],
    cohort: Mapping[str, Mapping[str, int]],
    notes: Sequence[str],
    demo: bool,
) -> None:
    """Write the page for `rows` and their `score_rows` result. `histories` has one list of epochs for each model."""
    judged = judged_rows(rows)
    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = pages.get_template("report.html").render(
        title=title,
        metrics=metrics,
        metric_names=METRICS,
        cohort=cohort,
        notes=notes,
        demo=demo,
        curves=_curves(judged) if metrics["auc"]["value"] is not None else {},
        training=_training_curves(histories) if any(histories) else {},
        trained_models=len(histories),
        missed=_worst_errors(judged, 1, settings["preprocessing"]),
        false_alarms=_worst_errors(judged, 0, settings["preprocessing"]),
        settings=_settings_tables(settings),
    )
    write_text(path, page)


def _curves(rows: Sequence[Row]) -> dict[str, str]:
    labels, probabilities, predictions = (
        np.array([row[column] for row in rows]) for column in ("label", "probability", "prediction")
    )
    return _embedded(
        roc=charts.roc_chart(labels, probabilities, predictions),
        precision_recall=charts.precision_recall_chart(labels, probabilities, predictions),
        reliability=charts.reliability_chart(labels, probabilities),
    )


def _training_curves(histories: Sequence[charts.History]) -> dict[str, str]:
    return _embedded(
        loss=charts.history_chart(histories, {"train_loss": "Training", "val_loss": "Validation"}, "Loss"),
        scores=charts.history_chart(histories, {"val_auc": "ROC AUC", "val_macro_f1": "Macro F1"}, "Validation score"),
        rate=charts.history_chart(histories, {"learning_rate": "Learning rate"}, "Learning rate", log=True),
    )


def _embedded(**figures: charts.Figure) -> dict[str, str]:
    return {name: _data_uri("image/svg+xml", charts.as_svg(figure)) for name, figure in figures.items()}


def _worst_errors(rows: Sequence[Row], label: int, preprocessing: Mapping[str, Any]) -> list[dict[str, Any]]:
    wrong = (row for row in rows if row["label"] == label != row["prediction"])
    worst = nlargest(_ERRORS_OF_EACH_KIND, wrong, key=lambda row: abs(row["probability"] - label))

    def with_pictures(row: Row) -> dict[str, Any]:
        return {**row, "pictures": {view: _picture(row.get(view), preprocessing) for view in VIEWS}}

    return list(thread_map(with_pictures, worst))


def _picture(path: StrPath | None, preprocessing: Mapping[str, Any]) -> dict[str, str]:
    if path is None:
        return {"absent": "no such view"}
    height, width = preprocessing["image_size"]
    try:
        levels = prepare_view(path, (height, width), crop=preprocessing["crop"]).levels
    except ImageError as error:
        return {"absent": error.reason}
    scale = min(1, _PICTURE_HEIGHT / height)
    small = cv2.resize((levels >> 8).astype(np.uint8), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return {"source": _data_uri("image/jpeg", cv2.imencode(".jpg", small)[1].tobytes())}


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{b64encode(content).decode()}"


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
