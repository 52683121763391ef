"""One hospital's part: train.json on its own data list, a round at a time."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ignite.engine import Events

from monai_mvfusion import __version__, console
from monai_mvfusion.configs import CONFIGS
from monai_mvfusion.errors import InputError, suggest
from monai_mvfusion.evaluation.calibration import Calibration
from monai_mvfusion.files import create_file, read_json, write_json
from monai_mvfusion.integrations.flare.histogram import MarginCounts
from monai_mvfusion.integrations.flare.protocol import Arrays, Message, Plan, as_arrays, with_arrays
from monai_mvfusion.runs.folder import mark_private
from monai_mvfusion.runs.model import save_bundle, save_model
from monai_mvfusion.runs.seen import leave_out
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.runs.starter import starters_marks
from monai_mvfusion.training.distributed import unwrap
from monai_mvfusion.training.metrics import margins_of
from monai_mvfusion.validation import Part, checked
from monai_mvfusion.workflows import bundle
from monai_mvfusion.workflows.bundle import preset_configs

logger = logging.getLogger(__name__)

# All under the site's NVFlare workspace.
SITE_FILE, SITE_LOG, SITE_RUNS = Path("local", "mvfusion.json"), "mvfusion.log", "mvfusion-runs"
STOPPED = "Stopped: "
_LOGGERS_THAT_NAME_FILES = ("monai_mvfusion", "monai", "ignite", "pydicom", "py.warnings")


class LocalChoices(Part):
    """A site's entry in its own `SITE_FILE`."""

    datalist: Path
    dataset_dir: Path | None = None
    device: str = "auto"
    precision: str = "auto"
    match_ids: bool = True

    @classmethod
    def ids(cls, file: Path, site: str) -> dict[str, Any]:
        entries = checked(dict[str, Any], read_json(file), where=f"{file}: ")
        if site not in entries:
            raise InputError(f"{file} has no entry for the site {site!r}. {suggest(site, entries)}")
        choices = checked(cls, entries[site], where=f"{file}: ").model_dump()
        return {name: file.parent / value if isinstance(value, Path) else value for name, value in choices.items()}


class Site:
    """Answers the server's tasks. The optimiser and the schedule stay here, and carry on from round to round."""

    def __init__(self, name: str, workspace: Path, *, job_id: str, aborted: Callable[[], bool] = bool) -> None:
        self.name, self.workspace, self.job_id, self.aborted = name, workspace, job_id, aborted

    def answer(self, task: str, message: Message) -> Message | None:
        """None for a failure. Its cause can name a patient, so it goes to this site's log and nowhere else."""
        steps: dict[str, Callable[..., Message]]
        steps = {"prepare": self._prepare, "train": self._train, "validate": self._validate, "finish": self._finish}
        try:
            return steps[task](message.weights, **message.facts)
        except Exception as error:
            explained = console.explain(error)
            logger.error(f"{STOPPED}{(explained or '').removeprefix('Error: ')}", exc_info=not explained)
            return None

    def keep_logs_here(self) -> None:
        """For a process that serves only this site. NVFlare streams whatever reaches its error log to the server."""
        handler = logging.FileHandler(create_file(self.workspace / SITE_LOG), encoding="utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        for name in _LOGGERS_THAT_NAME_FILES:
            library = logging.getLogger(name)
            library.handlers, library.propagate = [handler], False
        logging.getLogger("monai_mvfusion").setLevel(logging.INFO)

    def _prepare(self, weights: Arrays, *, plan: str) -> Message:
        self.plan = Plan.model_validate_json(plan)
        settings, folder = self.plan.settings, self.workspace / SITE_RUNS / self.job_id
        if (wanted := settings.versions["monai-mvfusion"]) != __version__:
            raise InputError(f"The job is for monai-mvfusion {wanted}, and this site has {__version__}. Install that.")
        shared = {name: value for name, value in settings.choices().items() if name not in ("version", "first_weights")}
        local = LocalChoices.ids(self.workspace / SITE_FILE, self.name) | {"bundle_root": folder, "pretrained": False}
        local["starter"] = False  # the server sends the first weights
        self.parser = bundle.parse(preset_configs(settings.recipe.preset), shared | local)
        self.parser["keeps_best_epoch"] = False  # the averaged model gets validated and kept, not a site's own
        self.hardware = bundle.resolve(self.parser, "hardware")
        self.job = bundle.resolve(self.parser, "job")
        settings.task.require_same(self.job.data.datalist.task, whose=f"the list of {self.name}")
        marks = starters_marks(settings.starter)
        if known := leave_out(self.job.data.validation, marks, match_ids=self.job.match_ids)[1]:
            raise InputError(
                f"The job begins from the starter, which has seen {len(known)} of this site's validation breasts. "
                "Have it written again with --starter False or, if they are other people with equal IDs, add "
                f'"match_ids": false to this site\'s entry in {SITE_FILE}.'
            )
        self.job.open()
        self.job.close()  # no other job has this folder's name
        mark_private(folder)
        self.trainer = bundle.resolve(self.parser, "train::trainer")
        self.trainer.add_event_handler(Events.ITERATION_COMPLETED, self._stop_if_aborted)
        self.evaluator = bundle.resolve(self.parser, "validate::evaluator")
        return Message(facts={"training": len(self.job.data.training), "phantoms": int(self.job.settings.demo)})

    def _stop_if_aborted(self) -> None:
        if self.aborted():
            raise InputError("The job was aborted.")

    def _train(self, weights: Arrays, *, round_number: int) -> Message:
        network, average = unwrap(self.trainer.network), self.evaluator.network
        network.load_state_dict(with_arrays(network.state_dict(), weights))
        if round_number == 1:
            average.load_state_dict(network.state_dict())
        self.trainer.state.max_epochs = self.plan.last_epoch(round_number)
        with self.hardware.full_float32():
            self.trainer.run()
        logger.info(f"Round {round_number}/{self.plan.rounds}: loss {self.trainer.state.metrics['train_loss']:.4f}")
        sent = as_arrays(network.state_dict(), prefix="network.") | as_arrays(average.state_dict(), prefix="average.")
        if self.trainer.state.epoch <= self.plan.settings.recipe.frozen_epochs:  # everyone has that part already
            sent = {name: value for name, value in sent.items() if name.split(".")[1] != "coarse"}
        return Message(sent)

    def _validate(self, weights: Arrays) -> Message:
        average = self.evaluator.network
        average.load_state_dict(with_arrays(average.state_dict(), weights))
        with self.hardware.full_float32():
            self.evaluator.run(self.trainer.state.epoch)
        logits, labels = bundle.resolve(self.parser, "scores").compute()
        margins = margins_of(logits).float()
        return Message(facts={"counts": MarginCounts.of(margins, labels).counts.tolist()})

    def _finish(self, weights: Arrays, *, settings: str, history: list[dict[str, float]]) -> Message:
        """Keep the final, calibrated model as a run that knows this site's patients, though not the other sites'."""
        job, folder = self.job, self.job.folder
        bundle.resolve(self.parser, "summary_writer").close()
        save_bundle(folder, CONFIGS, self.plan.settings)
        job.data.datalist.save(folder.datalist)
        replace(job.seen, complete=False).save(folder.seen)
        write_json(folder.history, history)
        final = with_arrays(self.evaluator.network.state_dict(), weights)
        save_model(folder, final, Calibration(), Settings.model_validate_json(settings))
        logger.info(f"Wrote {folder.root}")
        return Message()
