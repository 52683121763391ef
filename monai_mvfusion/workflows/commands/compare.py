"""Compare two models, or a model and a reader, on the breasts that both scored."""

import logging
import os
from collections.abc import Sequence
from typing import Any

from monai_mvfusion.cohort.tables.scores import ScoreTable
from monai_mvfusion.errors import InputError
from monai_mvfusion.evaluation.comparison import compare_sides, match
from monai_mvfusion.evaluation.intervals import as_text
from monai_mvfusion.evaluation.metrics import metric_names
from monai_mvfusion.files import StrPath, write_json
from monai_mvfusion.reports.comparison import write_comparison
from monai_mvfusion.runs.outputs import Outputs
from monai_mvfusion.runs.settings import DEMO_NOTE
from monai_mvfusion.task import DEFAULT_TASK, Task
from monai_mvfusion.validation import checked

logger = logging.getLogger(__name__)


def compare(
    a: StrPath,
    b: StrPath,
    *,
    out: StrPath,
    classes: str | Sequence[str] | None = None,
    encoding: str = "utf-8-sig",
    match_ids: bool = True,
) -> dict[str, Any]:
    """Write comparison.json and comparison.html into `out`, and return the first. Each difference is B minus A.

    Args:
        a: the folder of an evaluation or a prediction, a table, or a data list. "FILE:COLUMN" names the column
            that holds the scores or calls.
        b: the same for the other side.
        classes: the classes, where neither side records them.
        match_ids: False keeps the patients whom a prediction marks as seen only because of an equal ID.
    """
    tables = [ScoreTable.open(os.fspath(source), encoding=encoding) for source in (a, b)]
    tasks = list(dict.fromkeys(filter(None, [Task.parse(classes) if classes else None, *(t.task for t in tables)])))
    if tasks[1:]:
        raise InputError(f"{a} and {b} are not of one task: there are the classes {tasks[0]}, and also {tasks[1]}.")
    task = tasks[0] if tasks else DEFAULT_TASK
    first, second = (table.read(task) for table in tables)
    matched = match(first, second, task, match_ids=checked(bool, match_ids, name="match_ids"))
    result = compare_sides(first, second, matched, task)
    result["demo"] = any(DEMO_NOTE in cells for table in tables for _, cells in table.table.lines[:1])
    with Outputs("compare", "comparison.json", "comparison.html").writing(out) as draft:
        write_json(draft / "comparison.json", result)
        write_comparison(draft / "comparison.html", first, second, matched, result)

    left_out = matched.left_out
    logger.info(
        f"Compared {len(matched.a)} {matched.unit}; {left_out['only_a']} are only in A, {left_out['only_b']} only in B."
    )
    if left_out["seen"]:
        logger.info(f"Left out {left_out['seen']} {matched.unit} of patients whom a model was trained or validated on.")
    for metric, name in metric_names(task).items():
        if (difference := result.get(f"{metric}_difference")) and difference["p"] is not None:
            logger.info(f"{name}, B minus A: {as_text(difference)}, p = {difference['p']:.2g}")
    return result
