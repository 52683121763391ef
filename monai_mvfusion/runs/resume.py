"""Whether a training may start in a folder, carries on there, has already finished, or is refused."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from monai_mvfusion.cohort.datalist import DataList, load_datalist
from monai_mvfusion.configs import config_digests, edited_configs
from monai_mvfusion.errors import InputError
from monai_mvfusion.files import PRIVATE_FILE, locked, make_folder, read_json, remove_partial_files
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.model import Model, check_undamaged
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.runs.training_data import first_difference

HOW_TO_REPLACE = "Train into another folder, or pass --overwrite to replace it."
_CHANGES = {"images": "the images have changed", "wiring": "the configs or their nested overrides have changed"}


def holds_real_model(folder: RunFolder) -> bool:
    """A demonstration model gives way to any other training."""
    try:
        return not Settings.read(folder.settings).demo
    except InputError:
        return False


@dataclass(frozen=True)
class Stored:
    """What the folder already holds of this very training."""

    best: Settings | None = None
    checkpoint: dict[str, Any] | None = None

    @property
    def finished(self) -> bool:
        return bool(self.best and self.best.outcome and self.best.outcome.finished)


class Claim:
    def __init__(self, folder: RunFolder, *, config_dir: Path, overwrite: bool) -> None:
        self.folder, self.config_dir, self.overwrite = folder, config_dir, overwrite
        self._held = ExitStack()

    def take(self, wanted: Settings, datalist: DataList) -> Stored:
        """Lock the folder, unless its training has finished."""
        # Look before locking: even a lock file would change a finished run, or a folder that is refused.
        if (stored := Stored(self._same_training(wanted, datalist))).finished:
            return stored
        self._held.enter_context(locked(self.folder.root))
        make_folder(self.folder.history.parent)
        self._held.callback(self._hide_new_events, set(self.folder.history.parent.iterdir()))
        for name in ("", "models", "private", "logs", "configs", "docs"):
            remove_partial_files(self.folder.root / name)
        best = self._same_training(wanted, datalist)
        if best is None or not self.folder.latest.exists():
            return Stored(best)
        try:
            check_undamaged(self.folder.latest)
            return Stored(best, torch.load(self.folder.latest, "cpu", weights_only=True))
        except Exception as error:  # a damaged file fails in as many ways as it has bytes
            if self.overwrite:
                return Stored()
            raise InputError(
                f"{self.folder.latest} is damaged, so training cannot carry on. {HOW_TO_REPLACE}"
            ) from error

    def confirm(self, stored: Stored, fingerprint: dict[str, Any], wanted: Settings, datalist: DataList) -> bool:
        """Whether `stored` is still this training, now that the images have been decoded."""
        before = read_json(self.folder.fingerprint) if stored.best and self.folder.fingerprint.exists() else {}
        changes = [change for key, change in _CHANGES.items() if before.get(key) != fingerprint[key]]
        if not (stored.best and changes):
            return True
        self._refuse_unless_replaceable(stored.best, changes)
        if stored.finished:  # and so not locked yet
            self.overwrite = True
            self.take(wanted, datalist)
        return False

    def release(self) -> None:
        self._held.close()

    def _hide_new_events(self, before: set[Path]) -> None:
        """TensorBoard has no setting for the mode of its files."""
        for file in set(self.folder.event_files) - before:
            file.chmod(PRIVATE_FILE)

    def _same_training(self, wanted: Settings, datalist: DataList) -> Settings | None:
        """The stored settings if the folder holds this very training, or None if it may start afresh."""
        folder, own_configs = self.folder, self.folder.root / "configs"
        if edited_configs(own_configs) and config_digests(own_configs) != config_digests(self.config_dir):
            raise InputError(f"{own_configs} holds edited configs that are not the ones running. Use another folder.")
        if not (folder.settings.exists() and folder.weights.exists()):
            # Our record with no history beside it is what a kill during the first epoch's writing leaves.
            was_cut_off = folder.fingerprint.exists() and not (folder.history.exists() and folder.weights.exists())
            found = [file for file in folder.model_files if file.exists()]
            if found and not (self.overwrite or was_cut_off):
                raise InputError(f"{found[0]} belongs to no whole run of this package. {HOW_TO_REPLACE}")
            return None
        try:
            stored = Settings.read(folder.settings)
        except InputError as error:
            if self.overwrite:
                return None
            raise InputError(f"{folder.root} holds a model, but: {error} {HOW_TO_REPLACE}") from error

        differences = list(stored.differences(wanted))
        if not folder.datalist.exists():
            differences.append("its data list is not known")
        elif difference := first_difference(load_datalist(folder.datalist), datalist):
            differences.append(difference)
        if differences:
            self._refuse_unless_replaceable(stored, differences)
        if differences or (self.overwrite and Stored(stored).finished):
            return None
        return stored if self._weights_are_whole(stored) else None

    def _weights_are_whole(self, stored: Settings) -> bool:
        try:
            check_undamaged(self.folder.weights)
            if not stored.edited:  # edited configs may build another network
                Model(self.folder, stored, self.config_dir).network()
        except InputError as error:
            if self.overwrite or stored.demo:
                return False
            raise InputError(f"{error} Restore it from a copy, or pass --overwrite to train again.") from error
        return True

    def _refuse_unless_replaceable(self, stored: Settings, differences: list[str]) -> None:
        if not (self.overwrite or stored.demo):
            raise InputError(
                f"{self.folder.root} holds another training: {'; '.join(differences)}. To carry on with it, give the "
                f"earlier values. Otherwise {HOW_TO_REPLACE.lower()}"
            )
