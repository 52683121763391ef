"""A model's mistakes as pictures: the worst in the report, and all with their heatmaps in errors.html."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from monai_mvfusion.cohort.datalist import VIEWS
from monai_mvfusion.errors import ImageError
from monai_mvfusion.evaluation.metrics import Row, judged_rows
from monai_mvfusion.files import StrPath
from monai_mvfusion.imaging import prepare_view
from monai_mvfusion.parallel import thread_map
from monai_mvfusion.reports.pages import data_uri, write_page
from monai_mvfusion.task import Task, grade

_IN_THE_REPORT = 4  # of each kind
_PICTURE_HEIGHT = 512


def errors_by_kind(rows: Sequence[Row], task: Task) -> dict[str, list[Row]]:
    """The breasts that were called too low, then too high, each under a heading and with the worst first."""
    judged = sorted(judged_rows(rows), key=lambda row: -abs(grade(row) - row["label"]))
    low, high = "Called too low", "Called too high"
    if task.binary:
        negative, positive = task.classes
        low, high = f"Labelled {positive}, but called {negative}", f"Labelled {negative}, but called {positive}"
    return {
        low: [row for row in judged if row["prediction"] < row["label"]],
        high: [row for row in judged if row["prediction"] > row["label"]],
    }


def worst_errors(rows: Sequence[Row], task: Task, preprocessing: Mapping[str, Any]) -> list[dict[str, Any]]:
    """For each kind, its `heading`, `total` and worst `breasts`, with `pictures` of what the network saw."""

    def with_pictures(row: Row) -> dict[str, Any]:
        return {**row, "pictures": {view: _picture(row.get(view), preprocessing) for view in VIEWS}}

    return [
        {"heading": heading, "total": len(wrong), "breasts": list(thread_map(with_pictures, wrong[:_IN_THE_REPORT]))}
        for heading, wrong in errors_by_kind(rows, task).items()
    ]


def write_error_review(path: StrPath, rows: Sequence[Row], task: Task, *, demo: bool) -> None:
    """A page of every error. A row's `heatmaps` are the paths of its pictures, relative to the page."""
    write_page(path, "errors.html", title="Every error", kinds=errors_by_kind(rows, task), task=task, demo=demo)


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
    return {"source": data_uri("image/jpeg", cv2.imencode(".jpg", small)[1].tobytes())}
