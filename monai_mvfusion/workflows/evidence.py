"""The steps of evaluate.json after its evaluator is built: score unseen patients and write the three result files."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai.engines import SupervisedEvaluator

from monai_mvfusion.cohort.datalist import VIEWS, Item
from monai_mvfusion.errors import InputError, check_choice
from monai_mvfusion.evaluation.intervals import as_text
from monai_mvfusion.evaluation.metrics import METRICS, PAPER_METRICS, count_breasts, score_rows
from monai_mvfusion.files import StrPath, read_json, write_json
from monai_mvfusion.reports.report import write_report
from monai_mvfusion.reports.tables import write_predictions
from monai_mvfusion.training import distributed
from monai_mvfusion.workflows.layout import RunFolder, mark_private, refuse_other_results
from monai_mvfusion.workflows.model import cautions, trained_settings
from monai_mvfusion.workflows.scoring import score_items
from monai_mvfusion.workflows.seen import UNKNOWN_OVERLAP, Seen, leave_out
from monai_mvfusion.workflows.settings import Settings
from monai_mvfusion.workflows.training_data import require_files

logger = logging.getLogger(__name__)


def labelled_breasts(
    bundle_root: StrPath, datalist: StrPath | None, dataset_dir: StrPath | None, section: str, *, usual: str = "test"
) -> list[Item]:
    """The labelled breasts of a section, from `datalist` or else the run's own list. Empty if there is neither."""
    check_choice("--section", section, (usual, "all"))
    folder = RunFolder(Path(bundle_root))
    if not (listed := folder.read_datalist(datalist, root=dataset_dir)):
        return []
    items = [item for item in listed.resolved(*([] if section == "all" else [section])) if "label" in item]
    if not items:
        hint = "" if section == "all" else " For data from elsewhere, pass --section all."
        raise InputError(f"{datalist or folder.datalist} has no labelled breast in the section {section!r}.{hint}")
    return items


def evaluate_to_folder(
    evaluator: SupervisedEvaluator, *, bundle_root: StrPath, items: list[Item], output_dir: StrPath, match_ids: bool
) -> dict[str, Any]:
    """Write metrics.json, predictions.csv and report.html, and return the metrics."""
    folder = RunFolder(Path(bundle_root))
    settings, seen = trained_settings(folder.root), Seen.read(folder.seen)
    refuse_other_results(Path(output_dir), "skipped.csv")
    if not items:
        raise InputError("This model holds no data list, so name one: mvfusion evaluate MODEL LIST.json --out DIR")
    items, known = leave_out(items, seen.trained | seen.validated, match_ids=match_ids)
    left_out = {"patients": len({item["patient"] for item in known}), "breasts": len(known), "checked": seen.complete}
    notes = [f"Left out {left_out['patients']} patients ({len(known)} breasts) that the run trained or validated on."]
    if not items:
        raise InputError(f"{notes[0]} None remains. If these are other people with equal IDs, pass --match-ids False.")
    if not seen.complete:
        notes = [*notes[: len(known)], UNKNOWN_OVERLAP]

    rows = score_each_view(evaluator, settings, items)
    return distributed.from_leader(
        lambda: write_evidence(
            Path(output_dir),
            title="Evaluation",
            rows=rows,
            settings=settings,
            runs=[folder],
            cohort=training_counts(folder) | {"evaluated": count_breasts(rows)},
            notes=notes,
            facts={"threshold": settings.threshold, "left_out": left_out},
        )
    )


def score_each_view(evaluator: SupervisedEvaluator, settings: Settings, items: list[Item]) -> list[Item]:
    """Scored breasts. If the model can, those with two views are also scored from each view alone."""
    require_files(items)
    rows = [item | score for item, score in zip(items, score_items(evaluator, settings, items), strict=True)]
    pairs = [row for row in rows if row["status"] == "ok" and settings.recipe.single_views]
    for view, other in (VIEWS, VIEWS[::-1]):
        alone = score_items(evaluator, settings, [row | {other: None, "status": None} for row in pairs])
        for row, score in zip(pairs, alone, strict=True):
            row[f"probability_{view}"], row[f"prediction_{view}"] = score["probability"], score["prediction"]
    return rows


def write_evidence(
    out: Path,
    *,
    title: str,
    rows: list[Item],
    settings: Settings,
    runs: Sequence[RunFolder],
    cohort: dict[str, dict[str, int]],
    notes: list[str],
    facts: dict[str, Any],
) -> dict[str, Any]:
    notes = cautions(settings) + notes
    metrics: dict[str, Any] = score_rows(rows) | facts | {"demo": settings.demo, "notes": notes}
    mark_private(out)
    write_predictions(out / "predictions.csv", rows)
    write_json(out / "metrics.json", metrics)
    write_report(
        out / "report.html",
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
    logger.info(f"Wrote metrics.json, predictions.csv and report.html in {out}")
    return metrics


def training_counts(folder: RunFolder) -> dict[str, dict[str, int]]:
    own = folder.read_datalist()
    return {section: count_breasts(own.items(section)) for section in ("training", "validation")} if own else {}
