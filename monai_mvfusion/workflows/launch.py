"""Run the bundle's configs from Python, and give a running config what it needs to know about itself."""

import inspect
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from monai.bundle import ConfigParser, ConfigWorkflow

from monai_mvfusion import console
from monai_mvfusion.configs import CONFIGS
from monai_mvfusion.errors import InputError
from monai_mvfusion.training import distributed
from monai_mvfusion.workflows import overrides

T = TypeVar("T")


def parse(names: Sequence[str], ids: dict[str, Any], *, configs: Path = CONFIGS) -> ConfigParser:
    """The named configs, merged, with `ids` as overrides. Give a path as a `Path`, which a config never evaluates."""
    parser = ConfigParser()
    parser.read_config([str(configs / name) for name in names])
    overrides.check_plain_ids(ids, parser.get())
    parser.update({"config_dir": configs} | ids)
    return parser


def resolve(parser: ConfigParser, name: str) -> Any:
    with _original_errors():
        return parser.get_parsed_content(name)


def run(parser: ConfigParser, name: str) -> Any:
    """Run the steps of `initialize`, then those of `name`, and return what the last one gives."""
    steps = [f"{part}::{index}" for part in ("initialize", name) for index in range(len(parser[part]))]
    return [resolve(parser, step) for step in steps][-1]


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


@contextmanager
def _original_errors() -> Iterator[None]:
    """MONAI wraps whatever a config raises in a RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error.__cause__, InputError | OSError):
            raise error.__cause__ from error.__cause__.__cause__
        raise
