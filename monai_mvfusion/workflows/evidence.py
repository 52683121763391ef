"""The steps of evaluate.json after its evaluator is built: score unseen patients and write the three result files."""

import logging
from pathlib import Path
from typing import Any

from monai.engines import SupervisedEvaluator

from monai_mvfusion.cohort.datalist import Item
from monai_mvfusion.errors import InputError, check_choice
from monai_mvfusion.evaluation.metrics import count_breasts
from monai_mvfusion.files import StrPath
from monai_mvfusion.inference.scores import score_each_view
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.model import trained_settings
from monai_mvfusion.runs.outputs import Outputs
from monai_mvfusion.runs.results import EVIDENCE_FILES, training_counts, write_evidence
from monai_mvfusion.runs.seen import UNKNOWN_OVERLAP, Seen, leave_out
from monai_mvfusion.training import distributed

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
    if not items:
        raise InputError("This model holds no data list, so name one: mvfusion evaluate MODEL LIST.json --out DIR")
    items, known = leave_out(items, seen.trained | seen.validated, match_ids=match_ids)
    left_out = {"patients": len({item["patient"] for item in known}), "breasts": len(known), "checked": seen.complete}
    notes = [f"Left out {left_out['patients']} patients ({len(known)} breasts) that the run trained or validated on."]
    if not items:
        raise InputError(f"{notes[0]} None remains. If these are other people with equal IDs, pass --match-ids False.")
    if not seen.complete:
        notes = [*notes[: len(known)], UNKNOWN_OVERLAP]

    with Outputs("evaluate", *EVIDENCE_FILES).writing(output_dir) as draft:
        rows = score_each_view(evaluator, settings, items)
        metrics = distributed.from_leader(
            lambda: write_evidence(
                draft,
                title="Evaluation",
                rows=rows,
                settings=settings,
                runs=[folder],
                cohort=training_counts(folder) | {"evaluated": count_breasts(rows)},
                notes=notes,
                facts={"threshold": settings.threshold, "left_out": left_out},
            )
        )
    logger.info(f"Wrote {', '.join(EVIDENCE_FILES)} in {output_dir}")
    return metrics
