"""Make the package's starter from a finished run."""

import hashlib
import re
from pathlib import Path

import torch
from safetensors.torch import save

from monai_mvfusion.errors import InputError
from monai_mvfusion.files import StrPath, read_json, sha256, write_bytes, write_json, write_text
from monai_mvfusion.networks import MultiViewFusionNet
from monai_mvfusion.networks.backbones import hub_weights
from monai_mvfusion.reports.model_card import model_card
from monai_mvfusion.runs import starter
from monai_mvfusion.runs.model import Model, cautions, open_model
from monai_mvfusion.runs.settings import StarterRecord
from monai_mvfusion.sharing.small_groups import MIN_GROUP, section_counts


def pack_starter(run: StrPath, *, evaluation: StrPath | None = None, out: StrPath | None = None) -> Path:
    """Write a run's head, settings, patients and model card into the package's folder for the starter, or into `out`.

    The patient lists of earlier starters stay there: users' models that began from those still name them.

    Args:
        run: trained on CBIS-DDSM alone, with a frozen backbone from the hub, and with `starter=False`.
        evaluation: the folder that `evaluate` wrote for it, whose metrics go into the card.
    """
    folder = Path(out or starter.FOLDER)
    with open_model(run) as model:
        settings, listed = model.settings, model.folder.read_datalist()
        if not (listed and settings.outcome and settings.outcome.finished and model.seen.complete) or settings.folds:
            raise InputError(f"{run} is not one finished run with a list of all the patients that it has seen.")
        if settings.starter or not settings.task.binary:
            raise InputError(f"{run} must have two classes, and be trained with --starter False.")
        marks, backbone = _public_marks(model), hub_weights(settings.network.backbone)
        head = _head(model, backbone)
    record = StarterRecord(
        name=_short_hash(head),
        patients=_short_hash(" ".join(marks).encode()),
        backbone_sha256=sha256(backbone),
        itself=True,
    )
    settings = settings.changed(starter=record, outcome={"recalibrated_on": None})
    metrics = read_json(Path(evaluation, "metrics.json")) if evaluation else None
    card = model_card(
        settings=settings.model_dump(mode="json"),
        cohort={name: section_counts(listed.items(name), settings.task) for name in ("training", "validation")},
        results={"test": {"metrics": metrics, "subgroups": {}}},
        cautions=cautions(settings),
        overlap_checked=True,
        min_group=MIN_GROUP,
        model=starter.STARTER,
    )
    patients = {"format": 2, "complete": True, "trained": marks, "validated": []}
    write_json(starter.patients_file(record.patients, folder), patients, private=False)
    write_bytes(folder / starter.HEAD, head, private=False)
    write_text(folder / starter.CARD, card, private=False)
    write_text(folder / starter.SETTINGS, f"{settings.model_dump_json(indent=1)}\n", private=False)
    return folder


def _public_marks(model: Model) -> list[str]:
    """IDs and hashes of pixels. Signatures stay out, because a breast's outline can be drawn from one."""
    seen = model.seen
    marks = sorted(mark for mark in seen.trained | seen.validated if mark.startswith(("patient:", "pixels:")))
    for mark in marks:
        if mark.startswith("patient:") and not re.fullmatch(r"patient:P_\d{5}", mark):
            raise InputError(f"The starter's IDs are published, and {mark!r} is not one of CBIS-DDSM, such as P_00001.")
    return marks


def _head(model: Model, backbone: Path) -> bytes:
    """Every tensor outside the backbone, once it is certain that the file `backbone` gives the others."""
    settings = model.settings
    weights = model.network().state_dict()
    fresh = MultiViewFusionNet.blank(**settings.network.model_dump(), pretrained=backbone).state_dict()
    coarse = {name for name in weights if name.startswith("coarse.")}
    if not all(torch.allclose(weights[name], fresh[name], atol=1e-6) for name in coarse):
        raise InputError(f"The backbone of {model.folder.root} is not the hub's. Train with it frozen, as by default.")
    return save({name: value.contiguous() for name, value in weights.items() if name not in coarse})


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
