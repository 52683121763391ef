"""One training of one run folder: what was asked for, checked before the first epoch."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from monai_mvfusion.cohort.datalist import Item, load_datalist
from monai_mvfusion.configs import CONFIGS
from monai_mvfusion.errors import InputError
from monai_mvfusion.files import StrPath, sha256
from monai_mvfusion.networks.backbones import check_backbone
from monai_mvfusion.networks.backbones.pretrained import read_checkpoint
from monai_mvfusion.networks.finder import LesionFinder
from monai_mvfusion.runs.advice import warn_of_small_sections
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.model import load_weights, model_settings, open_model
from monai_mvfusion.runs.resume import HOW_TO_REPLACE, Claim, Stored
from monai_mvfusion.runs.seen import UNKNOWN_OVERLAP, Seen, leave_out
from monai_mvfusion.runs.settings import Settings, StarterRecord
from monai_mvfusion.runs.starter import STARTER, Starter, model_source, say_it_stays_out, starters_marks
from monai_mvfusion.runs.training_data import TrainingData, phantom_datalist
from monai_mvfusion.task import DEFAULT_TASK, Task
from monai_mvfusion.training import distributed
from monai_mvfusion.validation import checked

logger = logging.getLogger(__name__)

ENOUGH_BOXED_VIEWS = 20
REFINING_RATE = 1e-4


@dataclass(frozen=True)
class Parent:
    """The model that a fine-tuning starts from."""

    weights: dict[str, torch.Tensor]
    digest: str
    seen: Seen
    starter: StarterRecord | None


def can_freeze(pretrained: bool | StrPath, start_from: StrPath | None, trust: bool) -> bool:
    """For train.json. Random weights are not worth freezing, and a model that was trained whole is tuned whole."""
    if not start_from:
        return bool(checked(bool | Path, pretrained, name="pretrained"))
    source = model_source(start_from, name="start_from")
    return model_settings(source, trust=checked(bool, trust, name="trust")).recipe.frozen


class TrainingJob:
    """The `job` of train.json. Until `open` it changes no model and describes the one that the bundle holds, if any.

    That is what `monai.bundle.load` and other hosts need when they read `network_def` from train.json.
    """

    def __init__(
        self,
        *,
        bundle_root: StrPath,
        config_dir: StrPath,
        requested: Settings,
        datalist: StrPath | None,
        dataset_dir: StrPath | None,
        pretrained: bool | StrPath,
        start_from: StrPath | None,
        overwrite: bool,
        trust: bool,
        match_ids: bool,
    ) -> None:
        self.folder, self.config_dir = RunFolder(Path(bundle_root).absolute()), Path(config_dir)
        self.requested = requested
        self.datalist: Path | None = checked(Path | None, datalist, name="datalist")
        self.dataset_dir: Path | None = checked(Path | None, dataset_dir, name="dataset_dir")
        self.start_from = None if start_from is None else model_source(start_from, name="start_from")
        self.pretrained: bool | Path = checked(bool | Path, pretrained, name="pretrained")
        self.overwrite: bool = checked(bool, overwrite, name="overwrite")
        self.trust: bool = checked(bool, trust, name="trust")
        self.match_ids: bool = checked(bool, match_ids, name="match_ids")
        self.stored: Stored | None = None
        self._from_starter: dict[str, torch.Tensor] = {}
        self._has_boxes = False
        self.fingerprint: dict[str, Any] = {}
        self.old_logs = self.folder.event_files  # before this training adds its own
        self._claim = Claim(self.folder, config_dir=self.config_dir, overwrite=self.overwrite)

    @property
    def describes_stored_model(self) -> bool:
        return self.stored is None and self.folder.settings.exists()

    @property
    def writes(self) -> bool:
        return self.stored is not None and not self.stored.finished and distributed.rank() == 0

    @property
    def settings(self) -> Settings:
        return Settings.read(self.folder.settings) if self.describes_stored_model else self.requested

    @property
    def imagenet(self) -> bool | Path:
        """The network's `pretrained`: False when other weights will replace them."""
        replaced = self.describes_stored_model or self.start_from or (self.stored and self.stored.checkpoint)
        return False if replaced or (self.stored and self.stored.finished) else self.pretrained

    @cached_property
    def data(self) -> TrainingData:
        if self.datalist:
            datalist = load_datalist(self.datalist, root=self.dataset_dir)
        else:
            datalist = distributed.from_leader(lambda: phantom_datalist(self.folder.root / "private" / "phantoms"))
        return TrainingData.select(datalist, single_views=self.requested.recipe.single_views)

    @cached_property
    def parent(self) -> Parent | None:
        if not self.start_from:
            return None
        with open_model(self.start_from, trust=self.trust) as model:
            if model.folder.root.resolve() == self.folder.root.resolve():
                raise InputError(
                    f"Fine-tune into another folder than {self.start_from}, which holds the first weights."
                )
            shape = model.settings.network.model_dump(exclude={"dropout", "skip_gain", "num_classes"})
            same_network = self.requested.changed(network=shape)
            if differences := list(same_network.differences(self.requested)):
                raise InputError(f"{self.start_from} has another network: {'; '.join(differences)}.")
            if model.configs != CONFIGS:
                logger.warning(f"Only the weights of {self.start_from} are used here, not its edited configs.")
            if model.settings.folds:
                logger.info(f"{self.start_from} is a cross-validation, so this training starts from its first fold.")
            weights = model.single_network().state_dict()
            weights = _for_task(weights, model.settings.task, self.data.datalist.task, whose=str(self.start_from))
            # The starter's file is put together on each machine, and its last bits can differ between processors.
            record = model.settings.starter
            digest = record.name if record and self.start_from == STARTER else sha256(model.folder.weights)
            return Parent(weights, digest, model.seen, record)

    @property
    def seen(self) -> Seen:
        before = self.parent.seen if self.parent else Seen(starters_marks(self.requested.starter))
        return before.plus(trained=self.data.training, validated=self.data.validation)

    def with_first_weights(self, network: torch.nn.Module) -> torch.nn.Module:
        if self.parent:
            network.load_state_dict(network.state_dict() | self.parent.weights)
        elif self.describes_stored_model:
            load_weights(network, self.folder.weights)
        elif self._from_starter:
            network.load_state_dict(network.state_dict() | self._from_starter)
        # The starter is set to learn cancer slowly, which suits neither boxes nor other classes.
        other_task = bool(self._from_starter) and self.requested.task != DEFAULT_TASK
        if (self._has_boxes or other_task) and isinstance(finder := getattr(network, "finder", None), LesionFinder):
            finder.rely_on_scores()
        return network

    def settle(self, task: Task, breasts: Sequence[Item]) -> Settings:
        """Complete `requested` with the classes, and with where the first weights for these breasts come from."""
        self.requested = self.requested.for_task(task).changed(recipe={"first_weights": self._first_weights()})
        record = self.parent.starter if self.parent else None
        if starter := self._fitting_starter(breasts):
            logger.info("This training begins from the starter. Pass --starter False to do without it.")
            self._from_starter = _for_task(starter.first_weights(), starter.settings.task, task, whose="The starter")
            record = starter.record
        self.requested = self.requested.changed(starter=record and record.model_dump() | {"itself": False})
        self._has_boxes = sum(len(breast.get("lesions", ())) for breast in breasts) >= ENOUGH_BOXED_VIEWS
        is_trained = self.requested.network.pooling == "finder" and (self.parent or starter)
        if is_trained and not self._has_boxes and self.requested.recipe.finder_rate is None:
            # At the full rate, labels alone would soon undo what boxes have taught it.
            self.requested = self.requested.changed(recipe={"finder_rate": REFINING_RATE})
        return self.requested

    def _fitting_starter(self, breasts: Sequence[Item]) -> Starter | None:
        if not self.requested.recipe.starter or self.start_from == STARTER:
            return None
        if self.start_from:
            say_it_stays_out("--start-from gives the first weights")
            return None
        starter = Starter.included()
        reason = starter.why_unfit(self.requested, self.pretrained)
        if reason := reason or starter.why_not_for(breasts, match_ids=self.match_ids):
            say_it_stays_out(reason)
            return None
        return starter

    def open(self, wiring_edits: str | None = None) -> None:
        """Make every check, and claim the folder."""
        self.check_request()
        if not self.datalist:
            self._refuse_real_model()
            logger.info("No --datalist was given, so this trains a demonstration model on made-up phantoms.")
        datalist = self.data.datalist
        settled = self.settle(datalist.task, datalist.resolved())
        wanted = self.requested = settled.changed(demo=datalist.demo, edited=wiring_edits is not None)
        try:
            stored = distributed.from_leader(lambda: self._claim.take(wanted, datalist))
            recipe = wanted.recipe
            warn_of_small_sections(datalist, sensitivity=recipe.sensitivity, specificity=recipe.specificity)
            images = self.data.prepare_images(wanted.preprocessing)
            self.fingerprint = {"format": 1, "images": images, "wiring": wiring_edits}
            same = distributed.from_leader(lambda: self._claim.confirm(stored, self.fingerprint, wanted, datalist))
        except BaseException:
            self.close()
            raise
        self.stored = stored if same else Stored()
        if self.stored.best and self.stored.checkpoint:  # the package may include another starter by now
            self.requested = wanted.changed(starter=self.stored.best.starter)
        if not self.seen.complete:
            logger.info(UNKNOWN_OVERLAP)
        torch.manual_seed(wanted.recipe.seed)

    def close(self) -> None:
        self._claim.release()

    def check_request(self) -> None:
        if self.dataset_dir and not self.datalist:
            raise InputError("--dataset-dir needs a --datalist. Make one with: mvfusion index DIR --out LIST.json")
        network = self.requested.network
        if not check_backbone(network.backbone, network.blocks) and network.skip_air:
            logger.info(f"--skip-air has no effect on {network.backbone}: only a ViT can leave out the air.")
        batch, processes = self.requested.recipe.batch_size, distributed.world_size()
        if batch % processes:
            raise InputError(f"--batch-size {batch} cannot be shared evenly among {processes} processes.")
        one_value = network.fusion_point == "post" or max(self.requested.preprocessing.image_size) <= 32
        if one_value and batch < 2 * processes:
            raise InputError(f"--batch-size must be at least {2 * processes} here: batch norm needs two values.")
        if not self.parent:
            return
        if known := leave_out(self.data.validation, self.parent.seen.trained, match_ids=self.match_ids)[1]:
            raise InputError(
                f"{len(known)} validation breasts were among the training breasts of {self.start_from}, so they "
                "cannot choose or calibrate a model. Move them to the training section or, if they are other people "
                "with equal IDs, pass --match-ids False."
            )

    def _refuse_real_model(self) -> None:
        if not self.overwrite and self.describes_stored_model and not self.settings.demo:
            raise InputError(f"{self.folder.root} holds a real model, and no --datalist was given. {HOW_TO_REPLACE}")

    def _first_weights(self) -> str:
        if self.parent:
            return f"sha256:{self.parent.digest[:16]}"
        if isinstance(self.pretrained, Path):
            read_checkpoint(self.pretrained)
            return f"sha256:{sha256(self.pretrained)[:16]}"
        return "imagenet" if self.pretrained else "random"


def _for_task(weights: dict[str, torch.Tensor], learned: Task, wanted: Task, *, whose: str) -> dict[str, torch.Tensor]:
    if learned == wanted:
        return weights
    logger.info(f"{whose} tells {learned} apart, so its last layer starts afresh.")
    return {name: value for name, value in weights.items() if not name.startswith("classifier.")}
