"""Cross-validate over all labelled breasts, and join the folds into one model."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai_mvfusion.cohort.datalist import SPLIT_SECTIONS, DataList, Item, load_datalist
from monai_mvfusion.cohort.splits import fold_items, split_items
from monai_mvfusion.evaluation.calibration import Calibration
from monai_mvfusion.files import StrPath
from monai_mvfusion.inference.features import loading_each_breast_once
from monai_mvfusion.inference.prevalence import restating
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.folds import MODEL_PATTERNS, fitted_on, save_ensemble, with_calibration
from monai_mvfusion.runs.outputs import Outputs
from monai_mvfusion.runs.results import EVIDENCE_FILES, EVIDENCE_PATTERNS, write_evidence
from monai_mvfusion.runs.resume import holds_real_model
from monai_mvfusion.runs.settings import Recipe, Settings
from monai_mvfusion.runs.training_data import why_unscorable
from monai_mvfusion.training import distributed
from monai_mvfusion.workflows.evidence import score_for_evidence
from monai_mvfusion.workflows.held_out import check_request, evaluator_of, train_one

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

    `out` becomes a model too: the mean of the folds, calibrated on their out-of-fold scores.

    With a frozen backbone, a fold trains on all the other folds and keeps its last epoch, and its calibration and
    threshold come from the other folds' scores. Otherwise, or with `keep="best"`, all three are chosen on a part of its
    own training patients. `prevalence` and `heatmaps` are as for `evaluate`.
    """
    out, recipe = Path(out), check_request(preset, ids | {"datalist": datalist}).recipe
    source = load_datalist(datalist, root=ids.pop("dataset_dir", None))
    source.task.checked_prevalence(prevalence)
    labelled = source.items(*SPLIT_SECTIONS) + [item for item in source.items("unlabelled") if "label" in item]
    usable = [item for item in labelled if not item.get("status")]
    parts = fold_items(usable, folds, seed=recipe.seed)
    runs = [RunFolder(out / f"fold-{number}") for number in range(1, folds + 1)]
    ids["preset"] = preset
    if keeps_last := _keeps_last_epoch(recipe, runs[0], ids):
        ids["keep"] = "last"

    def as_list(**sections: list[Item]) -> DataList:
        return DataList(source.root, sections, demo=source.demo, task=source.task)

    outputs = Outputs("crossval", *EVIDENCE_PATTERNS, *MODEL_PATTERNS, "fold-[0-9]*.json")
    with outputs.writing(out) as draft, loading_each_breast_once():
        tests = [as_list(test=part).resolved() for part in parts]
        for number, (run, held_out, test) in enumerate(zip(runs, parts, tests, strict=True), 1):
            logger.info(f"Fold {number} of {folds}")
            others = [item for part in parts if part is not held_out for item in part]
            fold = as_list(**_sections(others, held_out, recipe, keeps_last=keeps_last))
            listed = draft / f"{run.root.name}.json"
            fold.save(listed)
            train_one(listed, run, test, ids, first=runs[0])
            if not fold.items("test"):  # they gave the learning curve, but this list is to say what they are for
                as_list(training=others, test=held_out).save(listed)

        heatmaps_in, raw = draft if heatmaps else None, []
        if keeps_last:  # a fold's own calibration may have been fitted on its held-out breasts, so it is left out
            for run, test in zip(runs, tests, strict=True):
                evaluator = evaluator_of(run, ids, calibration=Calibration())
                raw.append(score_for_evidence(evaluator, Settings.read(run.settings), test))
        rows: list[Item] = []
        for number, (run, test) in enumerate(zip(runs, tests, strict=True), 1):
            settings, calibration = Settings.read(run.settings), None
            if keeps_last:
                fit, settings = fitted_on(_joined(raw[: number - 1] + raw[number:]), settings)
                calibration = fit.calibration
            if keeps_last and not heatmaps:
                restated = restating(settings, prevalence)
                scored = [restated(with_calibration(row, settings)) for row in raw[number - 1]]
            else:
                evaluator = evaluator_of(run, ids, calibration=calibration)
                scored = score_for_evidence(evaluator, settings, test, prevalence=prevalence, heatmaps_in=heatmaps_in)
            rows += [row | {"fold": number} for row in scored]

        def write() -> dict[str, Any]:
            everyone = as_list(training=usable)
            settings = save_ensemble(RunFolder(draft), runs, listed=everyone, rows=rows, raw_rows=_joined(raw))
            fitted = "come from the other folds' scores" if keeps_last else "were chosen within its training patients"
            note = f"Out-of-fold scores from {folds} folds, grouped by patient. A fold's calibration and threshold"
            return write_evidence(
                draft,
                title="Cross-validation",
                rows=rows,
                settings=settings,
                runs=runs,
                sections={f"fold {number}": part for number, part in enumerate(parts, 1)},
                listed=source,
                prevalence=prevalence,
                notes=[f"{note} {fitted}."],
                facts={"folds": folds},
            )

        metrics = distributed.from_leader(write)
    logger.info(f"Wrote {', '.join(EVIDENCE_FILES)} in {out}, which is also a model: the mean of the folds.")
    return metrics


def _keeps_last_epoch(requested: Recipe, first: RunFolder, ids: dict[str, Any]) -> bool:
    """Unless the user says, a frozen recipe does. Folds that are under way stay as they began."""
    if "keep" in ids:
        return requested.keep == "last"
    if holds_real_model(first) and not ids.get("overwrite"):
        return Settings.read(first.settings).recipe.keep == "last"
    return requested.frozen


def _sections(others: list[Item], held_out: list[Item], recipe: Recipe, *, keeps_last: bool) -> dict[str, list[Item]]:
    """A training needs validation breasts of two classes. Where they choose nothing, the held-out ones will do."""
    classes = {item["label"] for item in held_out if not why_unscorable(item, single_views=recipe.single_views)}
    if keeps_last and len(classes) > 1:
        return {"training": others, "validation": held_out}
    training, validation = split_items(others, (1 - VALIDATION_SHARE, VALIDATION_SHARE), seed=recipe.seed)
    return {"training": training, "validation": validation, "test": held_out}


def _joined(folds: Sequence[list[Item]]) -> list[Item]:
    return [row for fold in folds for row in fold]
