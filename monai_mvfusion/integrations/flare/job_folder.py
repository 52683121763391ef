"""The NVFlare job: a plan and first weights for the server, and the name of our executor for the sites."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from monai_mvfusion.cohort.datalist import Item
from monai_mvfusion.errors import InputError, flag
from monai_mvfusion.files import StrPath, read_json, require_empty, write_json, write_text
from monai_mvfusion.integrations.flare.protocol import TASKS, Plan
from monai_mvfusion.runs.model import save_tensors
from monai_mvfusion.task import DEFAULT_TASK, Task
from monai_mvfusion.validation import Count, checked
from monai_mvfusion.workflows import bundle
from monai_mvfusion.workflows.bundle import as_ids, preset_configs

logger = logging.getLogger(__name__)

COMPONENTS = "monai_mvfusion.integrations.flare.components"
PLAN, FIRST_WEIGHTS = "plan.json", "first_weights.pt"


def write_job(
    sites: Sequence[str],
    out: StrPath,
    *,
    rounds: int | None = None,
    preset: str = "default",
    classes: str | Sequence[str] = DEFAULT_TASK.classes,
    breasts: Sequence[Item] = (),
    **ids: Any,
) -> Path:
    """Write the job for the NVFlare clients named `sites`. It holds no code, and no site's paths.

    Args:
        rounds: how often weights are averaged; after every epoch by default. Without `epochs`, a round is one epoch.
        classes: the two that the sites' lists have.
        breasts: those of the sites, if they are at hand. The starter stays out if it has seen any of them.
        ids: train.json's IDs for the network, the preprocessing and the recipe, `pretrained` and `match_ids`.
    """
    out = Path(out).absolute()
    require_empty(out)
    if rounds is not None:
        ids = {"epochs": checked(Count, rounds, name="rounds")} | ids
    # Naming any data list selects the defaults for real images. It is never opened.
    parser = bundle.parse(preset_configs(preset), as_ids(ids) | {"datalist": out, "bundle_root": out})
    if foreign := sorted(ids.keys() - {*bundle.requested_settings(preset, {}).choices(), "pretrained", "match_ids"}):
        raise InputError(
            f"{flag(foreign[0])} cannot be set for a federation, which takes --pretrained and the settings of the "
            "network, the images and the recipe."
        )
    job = bundle.resolve(parser, "job")
    settings = job.settle(Task.parse(classes), breasts)
    plan = checked(Plan, {"settings": settings, "rounds": rounds or settings.recipe.epochs, "sites": sites}, where="")
    plan.checked()
    job.check_request()
    torch.manual_seed(settings.recipe.seed)
    network = job.with_first_weights(bundle.resolve(parser, "network_def"))

    server, site = out / "app_server" / "config", out / "app_site" / "config"
    save_tensors(server / FIRST_WEIGHTS, dict(network.state_dict()), private=False)
    write_text(server / PLAN, plan.model_dump_json(indent=1), private=False)
    controller = {"id": "federation", "path": f"{COMPONENTS}.FederationController", "args": {}}
    executor = {"tasks": TASKS, "executor": {"path": f"{COMPONENTS}.SiteExecutor", "args": {}}}
    everyone = {"min_clients": len(plan.sites), "mandatory_clients": plan.sites}
    deploy_map = {"app_server": ["server"], "app_site": plan.sites}
    for file, content in (
        (server / "config_fed_server.json", {"format_version": 2, "workflows": [controller], "components": []}),
        (site / "config_fed_client.json", {"format_version": 2, "executors": [executor], "components": []}),
        (out / "meta.json", {"name": "mvfusion", "resource_spec": {}, "deploy_map": deploy_map} | everyone),
    ):
        write_json(file, content, private=False)
    logger.info(f"Wrote a job for {len(plan.sites)} sites: {settings.recipe.epochs} epochs in {plan.rounds} rounds.")
    return out


def read_plan(config_dir: Path) -> Plan:
    return checked(Plan, read_json(config_dir / PLAN), where=f"{config_dir / PLAN}: ").checked()
