"""The server's part: average the sites' weights, and keep the round that their validation counts favour."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from monai_mvfusion.configs import CONFIGS
from monai_mvfusion.errors import InputError
from monai_mvfusion.files import write_json
from monai_mvfusion.integrations.flare.histogram import MarginCounts
from monai_mvfusion.integrations.flare.job_folder import FIRST_WEIGHTS, read_plan
from monai_mvfusion.integrations.flare.protocol import Arrays, Message, as_arrays, with_arrays
from monai_mvfusion.integrations.flare.site import SITE_LOG
from monai_mvfusion.networks.backbones.pretrained import read_weights
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.model import save_bundle, save_model
from monai_mvfusion.runs.selection import is_best_so_far, mark_finished, with_epoch
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.training import ClassFocalLoss

logger = logging.getLogger(__name__)

SERVER_RUN = "mvfusion-run"

# Give a task to the named sites, and return the answers of those that succeeded.
Broadcast = Callable[[tuple[str, ...], str, Message], Mapping[str, Message]]


class Federation:
    """Run the job whose server configs are in `config_dir`. From the first round on, `out` is a usable run."""

    def __init__(self, config_dir: Path, out: Path, broadcast: Broadcast) -> None:
        self.plan = read_plan(config_dir)
        self.first_weights = read_weights(config_dir / FIRST_WEIGHTS)
        self.folder, self.broadcast = RunFolder(out), broadcast

    def run(self) -> Settings:
        sizes, settings = self._prepare()
        loss = ClassFocalLoss(gamma=settings.recipe.focal_gamma, alpha=settings.recipe.focal_alpha)
        save_bundle(self.folder, CONFIGS, settings)
        network, history = as_arrays(self.first_weights), []
        for number in range(1, self.plan.rounds + 1):
            trained = [reply.weights for reply in self._ask("train", Message(network, {"round_number": number}))]
            # The next round starts from the mean of the networks. The mean of their moving averages is the model.
            network, model = (weighted_mean(trained, sizes, prefix=part) for part in ("network.", "average."))
            replies = self._ask("validate", Message(model))
            counts = MarginCounts(np.sum([reply.facts["counts"] for reply in replies], axis=0))
            history.append({"round": number, "epoch": self.plan.last_epoch(number)} | counts.metrics(loss))
            if is_best_so_far(history[-1], settings):
                settings = self._keep(settings, model, counts, history[-1])
            write_json(self.folder.history, history)
            logger.info(describe_round(history[-1]))

        settings = mark_finished(self.folder, settings)
        final = as_arrays(read_weights(self.folder.weights))
        self._ask("finish", Message(final, {"settings": settings.model_dump_json(), "history": history}))
        return settings

    def _ask(self, task: str, message: Message) -> list[Message]:
        replies = self.broadcast(self.plan.sites, task, message)
        if failed := [site for site in self.plan.sites if site not in replies]:
            raise InputError(
                f"{', '.join(failed)} could not {task}. The cause stays at the site: see {SITE_LOG} in its workspace."
            )
        return [replies[site] for site in self.plan.sites]

    def _prepare(self) -> tuple[list[int], Settings]:
        replies = self._ask("prepare", Message(facts={"plan": self.plan.model_dump_json()}))
        demo = only_phantoms(
            {site: reply.facts["phantoms"] for site, reply in zip(self.plan.sites, replies, strict=True)}
        )
        return [reply.facts["training"] for reply in replies], self.plan.settings.changed(demo=demo)

    def _keep(self, settings: Settings, model: Arrays, counts: MarginCounts, row: dict[str, float]) -> Settings:
        fit = counts.fit(sensitivity=settings.recipe.sensitivity, specificity=settings.recipe.specificity)
        settings = with_epoch(settings, row, fit)
        save_model(self.folder, with_arrays(self.first_weights, model), fit.calibration, settings)
        return settings


def weighted_mean(sites: list[Arrays], sizes: list[int], *, prefix: str) -> Arrays:
    """The arrays whose names start with `prefix`, each site counting by its number of training breasts."""
    shares = [size / sum(sizes) for size in sizes]
    return {
        name.removeprefix(prefix): np.asarray(
            sum(site[name] * share for site, share in zip(sites, shares, strict=True))
        )
        for name in sites[0]
        if name.startswith(prefix)
    }


def only_phantoms(has_phantoms: Mapping[str, int]) -> bool:
    """A mixture would be neither a demonstration nor a model for patients."""
    phantom_sites = [site for site, phantoms in has_phantoms.items() if phantoms]
    if 0 < len(phantom_sites) < len(has_phantoms):
        raise InputError(f"Phantoms ({', '.join(phantom_sites)}) cannot be federated with real images. Use one kind.")
    return bool(phantom_sites)


def describe_round(row: Mapping[str, float]) -> str:
    return f"Round {row['round']}: validation AUC {row['val_auc']:.3f}, macro F1 {row['val_macro_f1']:.3f}"
