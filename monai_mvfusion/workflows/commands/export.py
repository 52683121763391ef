"""Export a model as a MONAI bundle zip. It is made anew from settings, weights and counts, not copied from a run."""

import logging
from collections.abc import Sequence
from io import BytesIO
from math import ceil
from pathlib import Path
from typing import Any

import torch

from monai_mvfusion.cohort.datalist import Item
from monai_mvfusion.errors import InputError, suggest
from monai_mvfusion.evaluation.metrics import judged_rows, score_rows
from monai_mvfusion.files import StrPath, read_json
from monai_mvfusion.inference.scores import score_each_view
from monai_mvfusion.reports.model_card import model_card
from monai_mvfusion.runs.advice import auc_advice, unscored_advice
from monai_mvfusion.runs.archive import MAX_BYTES
from monai_mvfusion.runs.folds import out_of_fold_rows
from monai_mvfusion.runs.model import Model, cautions, metadata_for, open_model
from monai_mvfusion.runs.results import training_sections
from monai_mvfusion.runs.seen import leave_out
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.sharing.formats import as_onnx, as_torchscript
from monai_mvfusion.sharing.packing import exported_configs, licence, write_zip
from monai_mvfusion.sharing.self_test import self_test_files
from monai_mvfusion.sharing.small_groups import MIN_GROUP, count_patients, is_large_enough, large_groups, section_counts
from monai_mvfusion.task import Task
from monai_mvfusion.workflows.predictor import Predictor

logger = logging.getLogger(__name__)


def export(
    model: StrPath,
    datalist: StrPath | None = None,
    *,
    out: StrPath,
    subgroups: str | Sequence[str] = (),
    dataset_dir: StrPath | None = None,
    overwrite: bool = False,
    trust: bool = False,
) -> Path:
    """Write the zip. Its model card has metrics on the test section of `datalist`, or of the run's own list.

    That of a `crossval` folder has its out-of-fold metrics.

    Args:
        subgroups: extra columns whose values may appear in the card, each with its metrics. Values that fewer than
            11 patients share are pooled and not named.
    """
    out = Path(out)
    if out.suffix.lower() != ".zip" or not out.stem.strip("."):
        raise InputError(f"--out must name a .zip file, not {out}.")
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists. Name another file, or pass --overwrite to replace it.")
    names = [name.strip() for name in subgroups.split(",")] if isinstance(subgroups, str) else list(subgroups)
    with open_model(model, trust=trust) as opened:
        if 3 * opened.folder.weights.stat().st_size > MAX_BYTES:
            raise InputError(f"{model} is too large to export: in its three formats it would take more than 4 GiB.")
        settings, network = opened.settings, opened.network()
        files = exported_configs(opened.configs)
        files["configs/metadata.json"] = metadata_for(files["configs/metadata.json"], settings)
        card = _card(opened, _scored_test_breasts(opened, datalist, dataset_dir, names), names)
        weights = BytesIO()
        torch.save(dict(network.state_dict()), weights)
        with Predictor(opened, precision="fp32") as predictor:
            files |= self_test_files(predictor.score)
        files |= {
            "LICENSE": licence(),
            "docs/README.md": card.encode(),
            "models/model.pt": weights.getvalue(),
            "models/settings.json": _shared_settings(opened).model_dump_json(indent=1).encode(),
            "models/model.onnx": as_onnx(network, settings.preprocessing.image_size),
        }
        embedded = {"metadata.json": "configs/metadata.json", "settings.json": "models/settings.json"}
        files["models/model.ts"] = as_torchscript(
            network, {key: files[name].decode() for key, name in embedded.items()}
        )
    write_zip(out, files)
    for line in (*cautions(settings), f"Wrote {out}. Read its model card, docs/README.md, before you send it."):
        logger.info(line)
    return out


def _shared_settings(model: Model) -> Settings:
    """The number of breasts that the calibration was fitted on, and their positive share, must give no small count."""
    settings, folder = model.settings, model.folder
    if not (outcome := settings.outcome):
        return settings.changed()
    if folder.calibrated_on.exists():
        fitted_on = read_json(folder.calibrated_on)["breasts"]
    else:
        fitted_on = judged_rows(out_of_fold_rows(model)) or training_sections(folder).get("validation")
    # Of a federation or an earlier export, no breast is on record.
    are_few = None in section_counts(fitted_on, settings.task) if fitted_on else outcome.too_few_for_threshold
    share = outcome.prevalence and float(f"{outcome.prevalence:.3g}")
    count = outcome.recalibrated_on and 100 * ceil(outcome.recalibrated_on / 100)
    return settings.changed(outcome={"prevalence": None if are_few or share == 1 else share, "recalibrated_on": count})


def _scored_test_breasts(
    model: Model, datalist: StrPath | None, dataset_dir: StrPath | None, subgroups: list[str]
) -> list[Item]:
    listed, seen = model.folder.read_datalist(datalist, root=dataset_dir), model.seen
    if listed:
        model.settings.task.require_same(listed.task, whose=str(datalist))
    items, _ = leave_out(listed.resolved("test") if listed else [], seen.trained | seen.validated)
    columns = sorted({column for item in items + out_of_fold_rows(model) for column in item.get("extra", {})})
    for name in subgroups:
        if name not in columns:
            raise InputError(f"--subgroups: the test breasts have no column {name!r}. {suggest(name, columns)}")
    if not items:
        return []
    with Predictor(model) as predictor:
        return score_each_view(predictor.evaluator, model.settings, items)


def _card(model: Model, rows: list[Item], columns: list[str]) -> str:
    """The model card for the test breasts `rows`. The sender is told what it has to leave out or warn of."""
    settings, out_of_fold = model.settings, out_of_fold_rows(model)
    sections: dict[str, Any] = training_sections(model.folder)
    if rows:
        sections["test"] = judged_rows(rows)
    scored = {"out-of-fold": out_of_fold} if out_of_fold else {}
    if rows or not out_of_fold:
        scored["test"] = rows
    results = {name: _result(name, members, columns, settings.task) for name, members in scored.items()}
    return model_card(
        settings=settings.model_dump(mode="json"),
        cohort={name: section_counts(items, settings.task) for name, items in sections.items()},
        results=results,
        cautions=cautions(settings) + [warning for result in results.values() for warning in result["warnings"]],
        overlap_checked=model.seen.complete,
        min_group=MIN_GROUP,
    )


def _result(name: str, rows: list[Item], columns: list[str], task: Task) -> dict[str, Any]:
    """What the card may say of the "test" or the "out-of-fold" breasts."""
    judged = [dict(row) for row in judged_rows(rows)]
    metrics, subgroups, warnings = None, {}, []
    for advice in unscored_advice(rows):  # its causes can quote a file's header, so the card has the count alone
        logger.warning(advice)
        warnings.append(f"{len(rows) - len(judged)} {name} breasts could not be scored, and are in no figure below.")
    if is_large_enough(judged):
        metrics = _metrics(judged, task)
        for advice in auc_advice(metrics["auc"]):
            logger.warning(advice)
            warnings.append(advice)
        for column in columns:
            groups = large_groups(judged, column)
            subgroups[column] = {value: _metrics(members, task) for value, members in groups.items()}
            if not groups:
                logger.warning(f"The card is not divided by {column}: a group would have under {MIN_GROUP} patients.")
    else:
        logger.warning(
            f"The model card has no metrics for {name} breasts: they need {MIN_GROUP} unseen patients with a score, "
            f"and there are {count_patients(judged)}. Name a list with a larger test section: "
            "mvfusion export MODEL LIST.json"
        )
    return {"metrics": metrics, "subgroups": subgroups, "warnings": warnings}


def _metrics(rows: list[Item], task: Task) -> dict[str, Any]:
    return score_rows([row | {"extra": {}} for row in rows], task=task)
