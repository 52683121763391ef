"""The result files of an evaluation or a cross-validation."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai_mvfusion.cohort.datalist import Item
from monai_mvfusion.evaluation.intervals import as_text
from monai_mvfusion.evaluation.metrics import METRICS, PAPER_METRICS, count_breasts, score_rows
from monai_mvfusion.files import read_json, write_json
from monai_mvfusion.reports.report import write_report
from monai_mvfusion.reports.tables import write_predictions
from monai_mvfusion.runs.advice import auc_advice, unscored_advice
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.model import cautions
from monai_mvfusion.runs.settings import Settings

logger = logging.getLogger(__name__)

EVIDENCE_FILES = ("metrics.json", "predictions.csv", "report.html")


def write_evidence(
    draft: Path,
    *,
    title: str,
    rows: list[Item],
    settings: Settings,
    runs: Sequence[RunFolder],
    cohort: dict[str, dict[str, int]],
    notes: list[str],
    facts: dict[str, Any],
) -> dict[str, Any]:
    metrics: dict[str, Any] = score_rows(rows)
    notes = notes + _cautions_of(settings, runs) + unscored_advice(rows) + auc_advice(metrics["auc"])
    metrics |= facts | {"demo": settings.demo, "notes": notes}
    write_predictions(draft / "predictions.csv", rows)
    write_json(draft / "metrics.json", metrics)
    write_report(
        draft / "report.html",
        title=title,
        rows=rows,
        metrics=metrics,
        settings=settings.model_dump(mode="json", exclude={"threshold", "outcome"} if runs[1:] else None),
        histories=[read_json(run.history) for run in runs if run.history.exists()],
        cohort=cohort,
        notes=notes,
        demo=settings.demo,
    )
    for note in notes:
        logger.info(note)
    for name in PAPER_METRICS:
        logger.info(f"{METRICS[name]} (95% interval): {as_text(metrics[name])}")
    return metrics


def _cautions_of(settings: Settings, runs: Sequence[RunFolder]) -> list[str]:
    """One that is not true of every fold names its own."""
    each = {run.root.name: cautions(Settings.read(run.settings)) for run in runs} if runs[1:] else {}
    common = [note for note in cautions(settings) if all(note in own for own in each.values())]
    return common + [f"{name}: {note}" for name, own in each.items() for note in own if note not in common]


def training_counts(folder: RunFolder) -> dict[str, dict[str, int]]:
    own = folder.read_datalist()
    return {section: count_breasts(own.items(section)) for section in ("training", "validation")} if own else {}
