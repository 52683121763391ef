"""The result files of an evaluation or a cross-validation."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_mvfusion.cohort.datalist import DataList, Item
from monai_mvfusion.evaluation.froc import score_findings
from monai_mvfusion.evaluation.intervals import as_text
from monai_mvfusion.evaluation.metrics import count_breasts, metric_names, score_rows
from monai_mvfusion.evaluation.shortcuts import check_shortcuts
from monai_mvfusion.files import read_json, write_json
from monai_mvfusion.reports.cohort import FLOW_COLUMNS, cohort_table, flow
from monai_mvfusion.reports.errors import write_error_review
from monai_mvfusion.reports.report import write_report
from monai_mvfusion.reports.tables import write_csv, write_exams, write_findings, write_predictions
from monai_mvfusion.runs.advice import auc_advice, unscored_advice
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.model import cautions
from monai_mvfusion.runs.settings import Settings

logger = logging.getLogger(__name__)

EVIDENCE_FILES = ("metrics.json", "predictions.csv", "report.html")
EVIDENCE_PATTERNS = (
    *EVIDENCE_FILES,
    "exams.csv",
    "cohort.csv",
    "flow.csv",
    "findings.csv",
    "errors.html",
    "heatmaps/*_[LR]_*.png",
)


def write_evidence(
    draft: Path,
    *,
    title: str,
    rows: list[Item],
    settings: Settings,
    runs: Sequence[RunFolder],
    sections: Mapping[str, Sequence[Item]],
    notes: list[str],
    facts: dict[str, Any],
    listed: DataList | None = None,
    seen: Sequence[Item] = (),
    prevalence: float | None = None,
) -> dict[str, Any]:
    """Write every file of an evaluation of the scored breasts `rows`, and return the metrics.

    Args:
        sections: the breasts for each column of the cohort's table.
        listed: the list that `rows` come from. Its other labelled patients fit the check for shortcuts.
        seen: its breasts that were left out because the model knows them.
    """
    task = settings.task
    metrics: dict[str, Any] = score_rows(rows, task=task, prevalence=prevalence)
    notes = notes + _cautions_of(settings, runs) + unscored_advice(rows) + auc_advice(metrics["auc"])
    metrics |= facts | {"demo": settings.demo, "notes": notes}
    metrics["shortcuts"] = check_shortcuts(rows, listed.items("training", "validation") if listed else [], task)
    if findings := score_findings(rows):
        metrics["findings"] = findings
    if any("findings" in row for row in rows):
        write_findings(draft / "findings.csv", rows, root=listed.root if listed else None)
    if listed:
        metrics["flow"] = flow(listed, rows, seen)
        write_csv(draft / "flow.csv", FLOW_COLUMNS, metrics["flow"])
    write_csv(draft / "cohort.csv", ("characteristic", "value", *sections), cohort_table(sections, task))
    write_predictions(draft / "predictions.csv", rows, task)
    write_exams(draft / "exams.csv", rows, task)
    if any("heatmaps" in row for row in rows):
        write_error_review(draft / "errors.html", rows, task, demo=settings.demo)
    write_json(draft / "metrics.json", metrics)
    write_report(
        draft / "report.html",
        title=title,
        rows=rows,
        metrics=metrics,
        settings=settings.model_dump(mode="json", exclude={"threshold", "outcome"} if runs[1:] else None),
        histories=[read_json(run.history) for run in runs if run.history.exists()],
        cohort={name: count_breasts(items, task) for name, items in sections.items()},
        notes=notes,
        demo=settings.demo,
    )
    for note in notes:
        logger.info(note)
    for key, name in list(metric_names(task).items())[:2]:
        logger.info(f"{name} (95% interval): {as_text(metrics[key])}")
    if findings:
        logger.info(f"Views whose first finding lies in a box: {as_text(findings['first_finding_in_a_box'])}")
    if metrics["shortcuts"] and (alarms := metrics["shortcuts"]["alarms"]):
        logger.warning(f"Possible shortcut: the label can be told from {', '.join(alarms)} alone. See the report.")
    return metrics


def _cautions_of(settings: Settings, runs: Sequence[RunFolder]) -> list[str]:
    """One that is not true of every fold names its own."""
    are_own = runs[1:] and settings.recipe.keep == "best"  # or their own validation has decided nothing
    each = {run.root.name: cautions(Settings.read(run.settings)) for run in runs} if are_own else {}
    common = [note for note in cautions(settings) if all(note in own for own in each.values())]
    return common + [f"{name}: {note}" for name, own in each.items() for note in own if note not in common]


def training_sections(folder: RunFolder) -> dict[str, list[Item]]:
    own = folder.read_datalist()
    return {section: own.items(section) for section in ("training", "validation") if own.items(section)} if own else {}
