"""Run the bundle's configs from Python, and check the overrides however they were started."""

import inspect
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from monai.bundle import ConfigParser, ConfigWorkflow

from monai_mvfusion import console
from monai_mvfusion.errors import InputError, suggest
from monai_mvfusion.files import read_json
from monai_mvfusion.training import distributed
from monai_mvfusion.workflows.configs import CONFIGS

T = TypeVar("T")

# IDs that MONAI itself adds or reads.
_MONAI_IDS = {"_meta_", "finalize", "output_dir", "save_execute_config", "run_name"}


def parse(names: Sequence[str], ids: dict[str, Any], *, configs: Path = CONFIGS) -> ConfigParser:
    """The named configs, merged, with `ids` as overrides. Give a path as a `Path`, which a config never evaluates."""
    parser = ConfigParser()
    parser.read_config([str(configs / name) for name in names])
    _refuse_unknown(ids, _options(parser.get()))
    for name, value in ids.items():
        if isinstance(value, dict) or any(str(part).startswith(("$", "@", "%")) for part in _texts(value)):
            raise InputError(f"--{name} cannot be {value!r}. Expressions belong in a config, run by monai.bundle.")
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


def check_overrides(config: str) -> None:
    """Refuse an ID that is not in `config` and that nothing refers to. MONAI accepts a mistyped one in silence."""
    if parser := _caller(ConfigParser):
        known = read_json(CONFIGS / config)
        if "train" in parser.get():  # MONAI's habit is to lay evaluate.json over train.json
            known |= read_json(CONFIGS / "train.json")
        referenced = set(re.findall(r"[@%](\w+)", json.dumps(parser.get(), default=lambda _: None)))
        _refuse_unknown([name for name in parser.get() if name not in referenced | _MONAI_IDS], known)


def running_config_dir() -> Path:
    """The folder of the config that is running, so that the bundle is found from any working directory."""
    if workflow := _caller(ConfigWorkflow):
        return workflow.config_root_path.resolve()
    return Path.cwd() if Path.cwd().name == "configs" else Path.cwd() / "configs"


def _options(config: dict[str, Any]) -> list[str]:
    """A config lists what may be set first, and its wiring from `config_dir` on."""
    names = list(config)
    return names[names.index("imports") + 1 : names.index("config_dir")] if "config_dir" in names else names


def _refuse_unknown(names: Iterable[str], known: Iterable[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"There is no setting --{name}. {suggest(name, known)}")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, list | tuple):
        for part in value:
            yield from _texts(part)
    elif isinstance(value, str):
        yield value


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
