"""The first steps of every config, which tell it where it is and check what it was given."""

import inspect
import sys
from pathlib import Path
from typing import TypeVar

from monai.bundle import ConfigParser, ConfigWorkflow

from monai_mvfusion import console
from monai_mvfusion.errors import InputError
from monai_mvfusion.training import distributed
from monai_mvfusion.workflows import bundle, overrides

T = TypeVar("T")


def initialize() -> None:
    """The first step of every config."""
    if getattr(sys.modules["__main__"].__spec__, "parent", None) == "monai.bundle":
        console.set_up()
    distributed.join_group()


def check_overrides(name: str) -> None:
    """Check the running config, which began as the package's `name`."""
    overrides.check_config(_running_config(), name, running_config_dir())


def wiring_edits() -> str | None:
    return overrides.wiring_edits(_running_config(), running_config_dir())


def running_config_dir() -> Path:
    """The folder of the config that is running, so that the bundle is found from any working directory."""
    if parser := bundle.running.get():
        return parser["config_dir"]
    if workflow := _monai_object(ConfigWorkflow):
        return workflow.config_root_path.resolve()
    return Path.cwd() if Path.cwd().name == "configs" else Path.cwd() / "configs"  # MONAI's own convention


def _running_config() -> overrides.Config:
    if not (parser := bundle.running.get() or _monai_object(ConfigParser)):
        raise InputError("This config's overrides cannot be checked. Run it with mvfusion or python -m monai.bundle.")
    return parser.get()


def _monai_object(kind: type[T]) -> T | None:
    # Only under MONAI's own runner, which gives a config no other way to learn its folder or its overrides.
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), kind):
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None
