"""Repeat one of the paper's two ablation tables."""

import logging
from pathlib import Path
from typing import Any

from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.errors import InputError, check_choice, flag
from monai_mvfusion.evaluation.paper_tables import TABLES
from monai_mvfusion.files import StrPath
from monai_mvfusion.reports.ablation import write_ablation
from monai_mvfusion.runs.advice import unscored_advice
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.outputs import Outputs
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

    with Outputs("ablate", "ablation.csv", "ablation.md", "ablation.png").writing(out) as draft:
        variants, first = [], None
        for variant in layout.rows:
            chosen, scored = ids | dict(layout.fixed) | variant | {"preset": preset}, []
            for seed in range(first_seed, first_seed + seeds):
                run = RunFolder(out / "runs" / "-".join([*variant.values(), f"seed{seed}"]))
                logger.info(f"Model {run.root.name}")
                first = first or run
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
