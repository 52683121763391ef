"""Many trainings for one answer: cross-validation and the paper's two ablation tables."""

import logging
from pathlib import Path
from typing import Any

from monai_mvfusion.cohort.datalist import SPLIT_SECTIONS, DataList, Item, load_datalist
from monai_mvfusion.cohort.splits import fold_items, split_items
from monai_mvfusion.errors import InputError, check_choice, flag
from monai_mvfusion.evaluation.metrics import count_breasts
from monai_mvfusion.evaluation.paper_tables import TABLES
from monai_mvfusion.files import StrPath
from monai_mvfusion.reports.ablation import write_ablation
from monai_mvfusion.training import distributed
from monai_mvfusion.validation import Count, checked
from monai_mvfusion.workflows.commands import requested_settings, train
from monai_mvfusion.workflows.evidence import score_each_view, write_evidence
from monai_mvfusion.workflows.layout import RunFolder, mark_private
from monai_mvfusion.workflows.predictor import Predictor
from monai_mvfusion.workflows.settings import Settings
from monai_mvfusion.workflows.training_data import require_files

logger = logging.getLogger(__name__)

VALIDATION_SHARE = 0.15


def crossval(datalist: StrPath, out: StrPath, *, folds: int = 5, preset: str = "default", **ids: Any) -> dict[str, Any]:
    """Score every labelled breast with a model that never saw its patient, write the results, and return the metrics.

    Each fold's epoch, calibration and threshold are chosen on a part of its own training patients.
    """
    out, seed = Path(out), _requested(preset, ids).recipe.seed
    source = load_datalist(datalist, root=ids.pop("dataset_dir", None))
    labelled = source.items(*SPLIT_SECTIONS) + [item for item in source.items("unlabelled") if "label" in item]
    parts = fold_items([item for item in labelled if not item.get("status")], folds, seed=seed)
    mark_private(out)

    rows: list[Item] = []
    runs = [RunFolder(out / f"fold-{number}") for number in range(1, folds + 1)]
    for run, held_out in zip(runs, parts, strict=True):
        logger.info(f"Fold {runs.index(run) + 1} of {folds}")
        others = [item for part in parts if part is not held_out for item in part]
        training, validation = split_items(others, (1 - VALIDATION_SHARE, VALIDATION_SHARE), seed=seed)
        fold = DataList(
            source.root, {"training": training, "validation": validation, "test": held_out}, demo=source.demo
        )
        fold.save(run.root.with_suffix(".json"))
        rows += _train_and_score(run.root.with_suffix(".json"), run, fold.resolved("test"), preset, ids, each_view=True)

    note = (
        f"Out-of-fold scores from {folds} folds, grouped by patient. Each fold has its own calibration and threshold."
    )
    return distributed.from_leader(
        lambda: write_evidence(
            out,
            title="Cross-validation",
            rows=rows,
            settings=Settings.read(runs[0].settings),
            runs=runs,
            cohort={f"fold {number}": count_breasts(part) for number, part in enumerate(parts, 1)},
            notes=[note],
            facts={"folds": folds},
        )
    )


def ablate(
    datalist: StrPath, out: StrPath, *, table: str = "fusion", seeds: int = 3, preset: str = "default", **ids: Any
) -> list[Path]:
    """Train each row of the paper's Table 1 ("fusion") or 2 ("skip") once a seed, and score it on the test section."""
    check_choice("--table", table, TABLES)
    layout = TABLES[table]
    if clash := {layout.held, layout.varied, *layout.fixed} & ids.keys():
        raise InputError(f"{flag(clash.pop())} cannot be set: the {table} table decides it.")
    out, seeds, first_seed = Path(out), checked(Count, seeds, name="seeds"), _requested(preset, ids).recipe.seed
    source = load_datalist(datalist, root=ids.get("dataset_dir"))
    test = source.resolved("test")
    if len({item["label"] for item in test}) < 2:
        raise InputError(f"The test section of {datalist} needs breasts of both classes.")
    mark_private(out)

    variants = []
    for variant in layout.rows:
        chosen, scored = ids | dict(layout.fixed) | variant, []
        for seed in range(first_seed, first_seed + seeds):
            run = RunFolder(out / "runs" / "-".join([*variant.values(), f"seed{seed}"]))
            logger.info(f"Model {run.root.name}")
            scored.append(_train_and_score(datalist, run, test, preset, chosen | {"seed": seed}))
        variants.append((variant, scored))
    written = distributed.from_leader(lambda: write_ablation(out, layout, variants, demo=source.demo))
    logger.info(f"Wrote {', '.join(path.name for path in written)} in {out}")
    return written


def _requested(preset: str, ids: dict[str, Any]) -> Settings:
    """Check the overrides before any work."""
    distributed.join_group()
    if ids.get("start_from"):
        raise InputError("--start-from cannot be used here: its weights may have seen the held-out patients.")
    return requested_settings(preset, ids)


def _train_and_score(
    datalist: StrPath, run: RunFolder, test: list[Item], preset: str, ids: dict[str, Any], *, each_view: bool = False
) -> list[Item]:
    require_files(test)
    train(datalist, run.root, preset=preset, **ids)
    distributed.gather(None)  # the model is written
    run.latest.unlink(missing_ok=True)  # four times the model's size, and of no use once it is finished
    with Predictor(run.root, **{name: ids[name] for name in ("device", "precision") if name in ids}) as predictor:
        if each_view:
            return score_each_view(predictor.evaluator, predictor.settings, test)
        return predictor.score(test)
