"""Repeat one of the paper's two ablation tables."""

import logging
from pathlib import Path
from typing import Any

from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.errors import InputError, check_choice, flag
from monai_mvfusion.files import StrPath, read_json
from monai_mvfusion.reports.ablation import write_ablation
from monai_mvfusion.reports.paper_tables import TABLES, PaperTable
from monai_mvfusion.runs.advice import unscored_advice
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.outputs import Outputs
from monai_mvfusion.runs.resume import holds_real_model
from monai_mvfusion.training import distributed
from monai_mvfusion.validation import Count, checked
from monai_mvfusion.workflows.held_out import check_request, score_breasts, train_one

logger = logging.getLogger(__name__)


def ablate(
    datalist: StrPath, out: StrPath, *, table: str = "fusion", seeds: int = 3, preset: str = "default", **ids: Any
) -> list[Path]:
    """Train each row of the paper's Table 1 ("fusion") or 2 ("skip") once a seed, and score it on the test section."""
    check_choice("--table", table, TABLES)
    layout = TABLES[table]
    if clash := {layout.held, layout.varied, *layout.fixed} & ids.keys():
        raise InputError(f"{flag(clash.pop())} cannot be set: the {table} table decides it.")
    out, seeds, first_seed = Path(out), checked(Count, seeds, name="seeds"), check_request(preset, ids).recipe.seed
    source = load_datalist(datalist, root=ids.get("dataset_dir"))
    test = source.resolved("test")
    if len({item["label"] for item in test}) < 2:
        raise InputError(f"The test section of {datalist} needs breasts of {source.task.two_classes}.")

    def run_of(variant: dict[str, str], seed: int) -> RunFolder:
        return RunFolder(out / "runs" / "-".join([*variant.values(), f"seed{seed}"]))

    with Outputs("ablate", "ablation.csv", "ablation.md", "ablation.png").writing(out) as draft:
        variants, first = [], run_of(layout.rows[0], first_seed)
        for variant in layout.rows:
            chosen, scored = _held_equal(layout, first, ids) | dict(layout.fixed) | variant | {"preset": preset}, []
            for seed in range(first_seed, first_seed + seeds):
                run = run_of(variant, seed)
                logger.info(f"Model {run.root.name}")
                train_one(datalist, run, test, chosen | {"seed": seed}, first=first)
                scored.append(score_breasts(run, test, ids))
            variants.append((variant, scored))
        written = distributed.from_leader(
            lambda: write_ablation(draft, layout, variants, demo=source.demo, task=source.task)
        )
    for advice in unscored_advice(scored[0]):
        logger.warning(advice)
    logger.info(f"Wrote {', '.join(path.name for path in written)} in {out}")
    return [out / path.name for path in written]


def _held_equal(layout: PaperTable, first: RunFolder, ids: dict[str, Any]) -> dict[str, Any]:
    """`ids` over the table's defaults. A table that 0.2.0 began keeps its own configs, which need none."""
    is_under_way = holds_real_model(first) and not ids.get("overwrite")
    if is_under_way and not layout.defaults.keys() <= read_json(first.root / "configs" / "train.json").keys():
        return ids
    return dict(layout.defaults) | ids
