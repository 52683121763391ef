"""The starter: a trained finder and head that the package includes, for a backbone that comes from the hub."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from monai_mvfusion.cohort.datalist import Item
from monai_mvfusion.errors import InputError, flag
from monai_mvfusion.files import StrPath, sha256
from monai_mvfusion.networks import MultiViewFusionNet
from monai_mvfusion.networks.backbones import hub_weights
from monai_mvfusion.networks.backbones.pretrained import Weights, read_weights
from monai_mvfusion.runs.seen import Seen, leave_out
from monai_mvfusion.runs.settings import Settings, StarterRecord
from monai_mvfusion.validation import checked

logger = logging.getLogger(__name__)

STARTER: Literal["starter"] = "starter"
FOLDER = Path(__file__).parents[1] / "starter_model"
HEAD, SETTINGS, CARD = "head.safetensors", "settings.json", "README.md"
# Each side of a training's images may be this many times larger or smaller than the starter's.
MAX_SIZE_RATIO = 1.6
_MUST_AGREE = (
    "backbone",
    "blocks",
    "skip_air",
    "equalise",
    "fusion_point",
    "aggregation",
    "skip",
    "examined_view",
    "pooling",
    "crop",
)


def model_source(source: StrPath, *, name: str = "model") -> Path | Literal["starter"]:
    """Tell the word from a path. A `Path` is always a path, since it does not keep the dot of ./starter."""
    if not (isinstance(source, str) and source == STARTER):
        return checked(Path, source, name=name)
    own = Path(STARTER)
    if own.is_file() or any((run / "models" / "settings.json").exists() for run in (own, own / "fold-1")):
        raise InputError(
            f"`starter` could mean the included model or your own in {own.absolute()}. Write ./starter for yours. "
            "For the included one, rename yours or work in another folder."
        )
    return STARTER


def patients_file(name: str, folder: Path | None = None) -> Path:
    return (folder or FOLDER) / f"patients-{name}.json"


def starters_marks(record: StarterRecord | None) -> frozenset[str]:
    """The IDs and image hashes of the patients whom a model knows through its starter, if it has one."""
    if not record:
        return frozenset()
    if not (file := patients_file(record.patients)).exists():
        raise InputError(
            f"This model comes from the starter {record.name}, whose patients this release does not list, so they "
            "cannot be left out. Upgrade monai-mvfusion."
        )
    return Seen.read(file).trained


@dataclass(frozen=True)
class Starter:
    settings: Settings
    record: StarterRecord

    @classmethod
    def included(cls) -> Self:
        settings = Settings.read(FOLDER / SETTINGS)
        if not settings.starter:
            raise InputError(f"{FOLDER / SETTINGS} is not a starter's. Install monai-mvfusion again.")
        return cls(settings, settings.starter)

    def weights(self) -> Weights:
        """The whole state dict. The backbone is downloaded once, and must be the one that the head was trained on."""
        network = self.settings.network
        try:
            file = hub_weights(network.backbone)
        except InputError as error:
            raise InputError(
                f"The starter's backbone, {network.backbone}, could not be downloaded. If this machine has no network, "
                "run `mvfusion export starter --out starter.zip` on one that has, and give that zip as the model here."
            ) from error
        if sha256(file) != self.record.backbone_sha256:
            raise InputError(
                f"{file} is not the backbone that the starter was trained on: its SHA-256 is not "
                f"{self.record.backbone_sha256}. Delete it, so that it is downloaded again, or upgrade monai-mvfusion."
            )
        with_backbone = MultiViewFusionNet.blank(**network.model_dump(), pretrained=file)
        return with_backbone.state_dict() | read_weights(FOLDER / HEAD)

    def first_weights(self) -> Weights:
        """What a training takes from it: all but the backbone, with the calibration and batch norm's statistics."""
        return read_weights(FOLDER / HEAD)

    def why_unfit(self, wanted: Settings, pretrained: bool | Path) -> str | None:
        """Why a training with these settings cannot begin from it."""
        own, other = self.settings.choices(), wanted.choices()
        for name in _MUST_AGREE:
            if own[name] != other[name]:
                return f"it needs {flag(name)} {own[name]}, not {other[name]}"
        sides = zip(own["image_size"], other["image_size"], strict=True)
        if any(max(pair) > MAX_SIZE_RATIO * min(pair) for pair in sides):
            sizes = [",".join(map(str, each["image_size"])) for each in (own, other)]
            return f"it needs an --image-size near {sizes[0]}, not {sizes[1]}"
        if not wanted.task.binary:
            return f"it tells two classes apart, not {len(wanted.class_names)}"
        if not pretrained:
            return "it needs the backbone's pretrained weights, not random ones"
        file = hub_weights(wanted.network.backbone) if pretrained is True else pretrained
        if sha256(file) != self.record.backbone_sha256:
            return f"it was trained on other backbone weights than {file}"
        return None

    def why_not_for(self, breasts: Sequence[Item], *, match_ids: bool) -> str | None:
        """Why a training on these breasts cannot begin from it: its scores of them would flatter the result."""
        known = leave_out(breasts, starters_marks(self.record), match_ids=match_ids)[1]
        if not known:
            return None
        patients = {item["patient"] for item in known}
        reason = f"it has seen {len(patients)} of these patients, such as {min(patients)}"
        return f"{reason}. If they are other people with equal IDs, pass --match-ids False" if match_ids else reason


def say_it_stays_out(reason: str) -> None:
    logger.info(f"This training does not begin from the starter: {reason}.")
