"""One training of one run folder: what was asked for, and whether it starts, carries on or is refused."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.errors import InputError
from monai_mvfusion.files import StrPath, remove_partial_files
from monai_mvfusion.networks.pretrained import read_weights
from monai_mvfusion.training import distributed
from monai_mvfusion.workflows.archive import sha256
from monai_mvfusion.workflows.configs import config_digests, edited_configs
from monai_mvfusion.workflows.layout import RunFolder
from monai_mvfusion.workflows.model import load_weights, open_model
from monai_mvfusion.workflows.seen import Seen, leave_out
from monai_mvfusion.workflows.settings import Settings, checked
from monai_mvfusion.workflows.training_data import TrainingData, first_difference, phantom_datalist

logger = logging.getLogger(__name__)

HOW_TO_REPLACE = "Train into another folder, or pass --overwrite to replace it."


@dataclass(frozen=True)
class Stored:
    """What the folder already holds of this very training."""

    best: Settings | None = None
    checkpoint: dict[str, Any] | None = None

    @property
    def finished(self) -> bool:
        return bool(self.best and self.best.outcome and self.best.outcome.finished)


@dataclass(frozen=True)
class Parent:
    """The model that a fine-tuning starts from."""

    weights: dict[str, torch.Tensor]
    digest: str
    seen: Seen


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
    ) -> None:
        self.folder, self.config_dir, self.requested = (
            RunFolder(Path(bundle_root).absolute()),
            Path(config_dir),
            requested,
        )
        self.datalist: Path | None = checked(Path | None, datalist, name="datalist")
        self.dataset_dir: Path | None = checked(Path | None, dataset_dir, name="dataset_dir")
        self.start_from: Path | None = checked(Path | None, start_from, name="start_from")
        self.pretrained: bool | Path = checked(bool | Path, pretrained, name="pretrained")
        self.overwrite: bool = checked(bool, overwrite, name="overwrite")
        self.trust: bool = checked(bool, trust, name="trust")
        self.stored: Stored | None = None
        self.images_digest = ""
        self.old_logs = list(self.folder.history.parent.glob("events.out.tfevents.*"))
        self._lock = FileLock(self.folder.root / ".lock", thread_local=False)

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
        return TrainingData.select(datalist, single_views=self.requested.recipe.view_dropout > 0)

    @cached_property
    def parent(self) -> Parent | None:
        if not self.start_from:
            return None
        with open_model(self.start_from, trust=self.trust) as model:
            if model.folder.root.resolve() == self.folder.root.resolve():
                raise InputError(
                    f"Fine-tune into another folder than {self.start_from}, which holds the first weights."
                )
            same_network = self.requested.changed(network=model.settings.network.model_dump(exclude={"dropout"}))
            if differences := list(same_network.differences(self.requested)):
                raise InputError(f"{self.start_from} has another network: {'; '.join(differences)}.")
            weights = model.network().state_dict()
            return Parent(weights, sha256(model.folder.weights), Seen.read(model.folder.seen))

    @property
    def seen(self) -> Seen:
        return (self.parent.seen if self.parent else Seen()).plus(
            trained=self.data.training, validated=self.data.validation
        )

    def with_first_weights(self, network: torch.nn.Module) -> torch.nn.Module:
        if self.parent:
            network.load_state_dict(self.parent.weights)
        elif self.describes_stored_model:
            load_weights(network, self.folder.weights)
        return network

    def open(self) -> None:
        """Make every check, and claim the folder."""
        self._check_request()
        self.requested = self.requested.changed(
            demo=not self.datalist or self.data.datalist.demo, recipe={"first_weights": self._first_weights()}
        )
        if not self.datalist:
            self._refuse_real_model()
            logger.info("No --datalist was given, so this trains a demonstration model on made-up phantoms.")
            _ = self.data  # in every process, before only the first goes on
        try:
            self.stored = distributed.from_leader(self._claim)
            if not self.stored.finished:
                self.images_digest = self.data.prepare_images(self.requested.preprocessing)
                self._check_checkpoint()
        except BaseException:
            self.close()
            raise
        torch.manual_seed(self.requested.recipe.seed)

    def close(self) -> None:
        self._lock.release(force=True)

    def _check_request(self) -> None:
        if self.dataset_dir and not self.datalist:
            raise InputError("--dataset_dir needs a --datalist. Make one with: mvfusion index DIR --out LIST.json")
        batch, processes = self.requested.recipe.batch_size, distributed.world_size()
        if batch % processes:
            raise InputError(f"--batch_size {batch} cannot be shared evenly among {processes} processes.")
        one_value = self.requested.network.fusion_point == "post" or max(self.requested.preprocessing.image_size) <= 32
        if one_value and batch < 2 * processes:
            raise InputError(f"--batch_size must be at least {2 * processes} here: batch norm needs two values.")
        if self.parent and (known := leave_out(self.data.validation, self.parent.seen.trained, match_ids=False)[1]):
            raise InputError(
                f"{len(known)} validation breasts were among the training breasts of {self.start_from}, so they "
                "cannot choose or calibrate a model. Move them to the training section."
            )

    def _refuse_real_model(self) -> None:
        if not self.overwrite and self.describes_stored_model and not self.settings.demo:
            raise InputError(f"{self.folder.root} holds a real model, and no --datalist was given. {HOW_TO_REPLACE}")

    def _first_weights(self) -> str:
        if self.parent:
            return f"sha256:{self.parent.digest[:16]}"
        if isinstance(self.pretrained, Path):
            read_weights(self.pretrained)
            return f"sha256:{sha256(self.pretrained)[:16]}"
        return "imagenet" if self.pretrained else "random"

    def _claim(self) -> Stored:
        # Look before locking: even a lock file would change a finished run, or a folder that is refused.
        if (stored := Stored(self._same_training())).finished:
            return stored
        self.folder.root.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another process is training in {self.folder.root}. Wait for it, or stop it.") from None
        for folder in (
            self.folder.root,
            *(self.folder.root / name for name in ("models", "private", "logs", "configs", "docs")),
        ):
            remove_partial_files(folder)
        best = self._same_training()
        try:
            return Stored(best, self._read_checkpoint() if best else None)
        except InputError:
            if not self.overwrite:
                raise
            return Stored()

    def _same_training(self) -> Settings | None:
        """The stored settings if the folder holds this very training, or None if it may start afresh."""
        own_configs = self.folder.root / "configs"
        if edited_configs(own_configs) and config_digests(own_configs) != config_digests(self.config_dir):
            raise InputError(f"{own_configs} holds edited configs that are not the ones running. Use another folder.")
        if not (self.folder.weights.exists() or self.folder.settings.exists()):
            return None
        try:
            stored = Settings.read(self.folder.settings)
        except InputError as error:
            if self.overwrite or self._was_cut_off():
                return None
            raise InputError(f"{self.folder.root} holds a model, but: {error} {HOW_TO_REPLACE}") from error

        differences = list(stored.differences(self.requested))
        if not self.folder.datalist.exists():
            differences.append("its data list is not known")
        elif difference := first_difference(load_datalist(self.folder.datalist), self.data.datalist):
            differences.append(difference)
        if not differences and self.folder.weights.exists():
            return None if self.overwrite and Stored(stored).finished else stored
        if self.overwrite or stored.demo or not self.folder.weights.exists():
            return None
        raise InputError(f"{self.folder.root} holds another training: {'; '.join(differences)}. {HOW_TO_REPLACE}")

    def _was_cut_off(self) -> bool:
        """Killed between the first epoch's weights and their settings, before any history was written."""
        return self.folder.seen.exists() and not (self.folder.settings.exists() or self.folder.history.exists())

    def _read_checkpoint(self) -> dict[str, Any] | None:
        if not self.folder.latest.exists():
            return None
        try:
            checkpoint = torch.load(self.folder.latest, "cpu", weights_only=True)
        except Exception as error:  # a damaged file fails in as many ways as it has bytes
            raise InputError(
                f"{self.folder.latest} is damaged, so training cannot carry on. {HOW_TO_REPLACE}"
            ) from error
        return checkpoint

    def _check_checkpoint(self) -> None:
        checkpoint = self.stored and self.stored.checkpoint
        if checkpoint and checkpoint["images"] != self.images_digest:
            if not (self.overwrite or self.requested.demo):
                raise InputError(f"The images have changed since {self.folder.root} was begun. {HOW_TO_REPLACE}")
            self.stored = Stored()
