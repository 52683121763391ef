"""Export a model as a MONAI bundle zip. It is made anew from settings, weights and counts, not copied from a run."""

import logging
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import torch

from monai_mvfusion.errors import InputError, suggest
from monai_mvfusion.evaluation.metrics import score_rows
from monai_mvfusion.files import StrPath
from monai_mvfusion.inference.scores import score_each_view
from monai_mvfusion.reports.model_card import model_card
from monai_mvfusion.runs.model import Model, cautions, open_model
from monai_mvfusion.runs.results import training_counts
from monai_mvfusion.runs.seen import Seen, leave_out
from monai_mvfusion.sharing.formats import as_onnx, as_torchscript
from monai_mvfusion.sharing.packing import exported_configs, licence, write_zip
from monai_mvfusion.sharing.self_test import self_test_files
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

    Args:
        subgroups: extra columns whose values may appear in the card, each with its metrics.
    """
    out = Path(out)
    if out.suffix.lower() != ".zip" or not out.stem.strip("."):
        raise InputError(f"--out must name a .zip file, not {out}.")
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists. Name another file, or pass --overwrite to replace it.")
    names = [name.strip() for name in subgroups.split(",")] if isinstance(subgroups, str) else list(subgroups)
    with open_model(model, trust=trust) as opened:
        folder, settings, network = opened.folder, opened.settings, opened.network()
        files = exported_configs(opened.configs)
        card = model_card(
            settings=settings.model_dump(mode="json"),
            cohort=training_counts(folder),
            metrics=_test_metrics(opened, datalist, dataset_dir, names),
            cautions=cautions(settings),
            overlap_checked=Seen.read(folder.seen).complete,
        )
        weights = BytesIO()
        torch.save(dict(network.state_dict()), weights)
        with Predictor(opened, precision="fp32") as predictor:
            files |= self_test_files(predictor.score)
        files |= {
            "LICENSE": licence(),
            "docs/README.md": card.encode(),
            "models/model.pt": weights.getvalue(),
            "models/settings.json": settings.changed().model_dump_json(indent=1).encode(),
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


def _test_metrics(
    model: Model, datalist: StrPath | None, dataset_dir: StrPath | None, subgroups: list[str]
) -> dict[str, Any] | None:
    listed, seen = model.folder.read_datalist(datalist, root=dataset_dir), Seen.read(model.folder.seen)
    items, _ = leave_out(listed.resolved("test") if listed else [], seen.trained | seen.validated)
    columns = sorted({column for item in items for column in item.get("extra", {})})
    for name in subgroups:
        if name not in columns:
            raise InputError(f"--subgroups: the test breasts have no column {name!r}. {suggest(name, columns)}")
    if not items:
        logger.warning("There are no unseen test breasts, so the model card has no metrics.")
        return None
    items = [
        item | {"extra": {name: item["extra"][name] for name in subgroups if name in item.get("extra", {})}}
        for item in items
    ]
    with Predictor(model) as predictor:
        return score_rows(score_each_view(predictor.evaluator, model.settings, items))
