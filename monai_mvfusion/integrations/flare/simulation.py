"""A whole federation on one machine, in NVFlare's simulator, with the very job that a deployment runs."""

import logging
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from itertools import permutations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.configs import copy_bundle, edited_configs
from monai_mvfusion.errors import InputError
from monai_mvfusion.extras import install_command
from monai_mvfusion.files import StrPath, locked, read_json, write_bytes, write_json
from monai_mvfusion.integrations.flare.job_folder import COMPONENTS, read_plan, write_job
from monai_mvfusion.integrations.flare.server import SERVER_RUN, describe_round, only_phantoms
from monai_mvfusion.integrations.flare.site import SITE_FILE, SITE_LOG, STOPPED
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.model import cautions
from monai_mvfusion.runs.resume import HOW_TO_REPLACE
from monai_mvfusion.runs.seen import Seen, leave_out
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.runs.training_data import TrainingData
from monai_mvfusion.task import Task

logger = logging.getLogger(__name__)


def federate(datalists: Sequence[StrPath], out: StrPath, *, overwrite: bool = False, **options: Any) -> Settings:
    """Train one model into the run folder `out`, with each data list as a site that sees only its own.

    Args:
        options: those of `write_job`, and `device` and `precision`.
    """
    if not find_spec("nvflare"):
        raise InputError(f"Federated training needs NVFlare. Install it with: {install_command('flare')}")
    if len(datalists) < 2:
        raise InputError("A federation needs two or more data lists. For one, use: mvfusion train LIST.json --out RUN")
    target = RunFolder(Path(out).absolute())
    lists = {f"site-{number}": Path(path).absolute() for number, path in enumerate(datalists, 1)}
    _check_target(target, lists, overwrite=overwrite)
    hardware = {name: str(options.pop(name)) for name in ("device", "precision") if name in options}
    listed = [load_datalist(path) for path in lists.values()]
    task = listed[0].task
    options |= {"classes": task.classes, "breasts": [item for own in listed for item in own.resolved()]}
    local = hardware | {"match_ids": options.get("match_ids", True)}

    # Not under `out`: the simulator empties its workspace, and cannot take a path with a space.
    with TemporaryDirectory(prefix="mvfusion-") as scratch:
        job, workspace = write_job(list(lists), Path(scratch, "job"), **options), Path(scratch, "workspace")
        recipe = read_plan(job / "app_server" / "config").settings.recipe
        seen = _check_lists(list(lists.values()), task, single_views=recipe.single_views)
        write_json(workspace / SITE_FILE, {site: {"datalist": str(path)} | local for site, path in lists.items()})
        write_json(workspace / "local" / "resources.json", {"format_version": 2, "class_allow_list": [COMPONENTS]})
        with locked(target.root):
            _check_target(target, lists, overwrite=overwrite)
            _install(simulate(job, workspace, lists), target, seen)

    settings = Settings.read(target.settings)
    for line in (f"Wrote {target.weights}, with {settings.threshold_text}.", *cautions(settings)):
        logger.info(line)
    return settings


def simulate(job: Path, workspace: Path, lists: dict[str, Path]) -> RunFolder:
    """Run the simulator to its end, and return the server's run."""
    run, log = RunFolder(workspace / "server" / "simulate_job" / SERVER_RUN), workspace.with_suffix(".log")
    command = [sys.executable, "-m", "nvflare.private.fed.app.simulator.simulator", str(job), "-w", str(workspace)]
    # A thread for each site keeps its process, and so its optimiser, alive between rounds.
    command += ["--clients", ",".join(lists), "--threads", str(len(lists))]
    sharing_cores = os.environ | {"LOCAL_WORLD_SIZE": str(len(lists))}
    with log.open("wb") as stream:
        process = subprocess.Popen(command, stdout=stream, stderr=stream, env=sharing_cores, start_new_session=True)
    try:
        _report_rounds(process, run)
    except KeyboardInterrupt:
        raise InputError("The federation was stopped, and kept nothing. The same command starts it afresh.") from None
    finally:
        _end(process)
    if process.returncode or not (run.settings.exists() and read_json(run.settings)["outcome"]["finished"]):
        raise InputError(_why_failed(workspace, lists, log))
    return run


def _report_rounds(process: subprocess.Popen[bytes], run: RunFolder) -> None:
    reported, running = 0, True
    while running:
        time.sleep(0.5)
        running = process.poll() is None
        for row in read_json(run.history)[reported:] if run.history.exists() else []:
            logger.info(describe_round(row))
            reported += 1


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        import psutil  # comes with NVFlare, whose sites each run in a session of their own

        simulator = psutil.Process(process.pid)
        for member in (*simulator.children(recursive=True), simulator):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def _why_failed(workspace: Path, lists: dict[str, Path], log: Path) -> str:
    causes = []
    for site, datalist in lists.items():
        file = workspace / site / SITE_LOG
        if file.exists() and (cause := file.read_text(encoding="utf-8").partition(STOPPED)[2]):
            causes.append(f"The site with {datalist} stopped: {cause.strip()}")
    last_lines = log.read_text(encoding="utf-8", errors="replace").splitlines()[-30:]
    return "\n".join(causes or ["NVFlare's simulator failed. Its last lines were:", *last_lines])


def _check_target(target: RunFolder, lists: dict[str, Path], *, overwrite: bool) -> None:
    if edited_configs(target.root / "configs"):
        raise InputError(f"{target.root} holds edited configs, and sites run the package's own. Use another folder.")
    if target.datalist.resolve() in [path.resolve() for path in lists.values()]:
        raise InputError(f"{target.datalist} belongs to the run that would be replaced. Use another folder.")
    if any(file.exists() for file in target.model_files) and not overwrite:
        with suppress(InputError):
            if Settings.read(target.settings).demo:
                return
        raise InputError(f"{target.root} holds a real model. {HOW_TO_REPLACE}")


def _check_lists(paths: list[Path], task: Task, *, single_views: bool) -> Seen:
    """With every list at hand, find what no single site could: an image that one trains on and another judges by."""
    sites, seen = [], Seen()
    for path in paths:
        datalist = load_datalist(path)
        task.require_same(datalist.task, whose=str(path))
        try:
            sites.append((path, TrainingData.select(datalist, single_views=single_views)))
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
    only_phantoms({str(path): data.datalist.demo for path, data in sites})
    for (path, data), (other_path, other) in permutations(sites, 2):
        # Two hospitals can give one ID to different people, so only the images count.
        if known := leave_out(other.validation, Seen().plus(trained=data.training).trained, match_ids=False)[1]:
            raise InputError(
                f"{len(known)} validation breasts of {other_path} are of patients that {path} trains on, which would "
                "inflate the scores. Keep each patient in one list."
            )
    for _, data in sites:
        seen = seen.plus(trained=data.training, validated=data.validation)
    return seen


def _install(source: RunFolder, target: RunFolder, seen: Seen) -> None:
    with target.replacing(target.event_files) as new:
        copy_bundle(source.root / "configs", new.root)
        seen.save(new.seen)
        for part in ("history", "weights", "settings"):
            write_bytes(getattr(new, part), getattr(source, part).read_bytes())
