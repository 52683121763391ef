"""The first steps of every config, which tell it where it is and check what it was given."""

import inspect
import sys
from pathlib import Path
from typing import TypeVar

from monai.bundle import ConfigParser, ConfigWorkflow

from monai_mvfusion import console
from monai_mvfusion.training import distributed
from monai_mvfusion.workflows import overrides

T = TypeVar("T")


def initialize() -> None:
    """The first step of every config."""
    if getattr(sys.modules["__main__"].__spec__, "parent", None) == "monai.bundle":
        console.set_up()
    distributed.join_group()


def check_overrides(name: str) -> None:
    """Check the running config, which began as the package's `name`."""
    if parser := _caller(ConfigParser):
        overrides.check_config(parser.get(), name)


def wiring_edits() -> str | None:
    parser = _caller(ConfigParser)
    return overrides.wiring_edits(parser.get()) if parser else None


def running_config_dir() -> Path:
    """The folder of the config that is running, so that the bundle is found from any working directory."""
    if workflow := _caller(ConfigWorkflow):
        return workflow.config_root_path.resolve()
    return Path.cwd() if Path.cwd().name == "configs" else Path.cwd() / "configs"


def _caller(kind: type[T]) -> T | None:
    # MONAI gives an expression no handle on the parser or workflow that evaluates it.
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), kind):
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None
