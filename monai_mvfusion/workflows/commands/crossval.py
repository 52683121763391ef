"""Cross-validate over all labelled breasts."""

import logging
from pathlib import Path
from typing import Any

from monai_mvfusion.cohort.datalist import SPLIT_SECTIONS, DataList, Item, load_datalist
from monai_mvfusion.cohort.splits import fold_items, split_items
from monai_mvfusion.files import StrPath
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.outputs import Outputs
from monai_mvfusion.runs.results import EVIDENCE_FILES, EVIDENCE_PATTERNS, write_evidence
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.training import distributed
from monai_mvfusion.workflows.held_out import check_request, train_and_score

logger = logging.getLogger(__name__)

VALIDATION_SHARE = 0.15


def crossval(
    datalist: StrPath,
    out: StrPath,
    *,
    folds: int = 5,
    preset: str = "default",
    prevalence: float | None = None,
    heatmaps: bool = False,
    **ids: Any,
) -> dict[str, Any]:
    """Score every labelled breast with a model that never saw its patient, write the results, and return the metrics.

    Each fold's epoch, calibration and threshold are chosen on a part of its own training patients.
    `prevalence` and `heatmaps` are as for `evaluate`.
    """
    out, seed = Path(out), check_request(preset, ids).recipe.seed
    source = load_datalist(datalist, root=ids.pop("dataset_dir", None))
    source.task.checked_prevalence(prevalence)
    labelled = source.items(*SPLIT_SECTIONS) + [item for item in source.items("unlabelled") if "label" in item]
    parts = fold_items([item for item in labelled if not item.get("status")], folds, seed=seed)

    note = (
        f"Out-of-fold scores from {folds} folds, grouped by patient. Each fold has its own calibration and threshold."
    )
    rows: list[Item] = []
    runs = [RunFolder(out / f"fold-{number}") for number in range(1, folds + 1)]
    with Outputs("crossval", *EVIDENCE_PATTERNS, "fold-[0-9]*.json").writing(out) as draft:
        for run, held_out in zip(runs, parts, strict=True):
            logger.info(f"Fold {runs.index(run) + 1} of {folds}")
            others = [item for part in parts if part is not held_out for item in part]
            training, validation = split_items(others, (1 - VALIDATION_SHARE, VALIDATION_SHARE), seed=seed)
            fold = DataList(
                source.root,
                {"training": training, "validation": validation, "test": held_out},
                demo=source.demo,
                task=source.task,
            )
            listed, test = draft / f"{run.root.name}.json", fold.resolved("test")
            fold.save(listed)
            review = {"prevalence": prevalence, "heatmaps_in": draft if heatmaps else None}
            scored = train_and_score(
                listed, run, test, ids | {"preset": preset}, first=runs[0], each_view=True, **review
            )
            rows += [row | {"fold": runs.index(run) + 1} for row in scored]

        metrics = distributed.from_leader(
            lambda: write_evidence(
                draft,
                title="Cross-validation",
                rows=rows,
                settings=Settings.read(runs[0].settings),
                runs=runs,
                sections={f"fold {number}": part for number, part in enumerate(parts, 1)},
                listed=source,
                prevalence=prevalence,
                notes=[note],
                facts={"folds": folds},
            )
        )
    logger.info(f"Wrote {', '.join(EVIDENCE_FILES)} in {out}")
    return metrics
