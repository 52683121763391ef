"""Run the bundle's configs from Python."""

from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from monai_mvfusion.configs import CONFIGS, PRESETS
from monai_mvfusion.errors import InputError, check_choice
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.runs.starter import STARTER
from monai_mvfusion.validation import checked
from monai_mvfusion.workflows import overrides

running: ContextVar[ConfigParser | None] = ContextVar("running", default=None)


def parse(names: Sequence[str], ids: dict[str, Any], *, configs: Path = CONFIGS) -> ConfigParser:
    """The named configs, merged, with `ids` as overrides. Give a path as a `Path`, which a config never evaluates."""
    parser = ConfigParser()
    parser.read_config([str(configs / name) for name in names])
    overrides.check_plain_ids(ids, parser.get())
    parser.update({"config_dir": configs} | ids)
    return parser


def resolve(parser: ConfigParser, name: str) -> Any:
    token = running.set(parser)
    try:
        return parser.get_parsed_content(name)
    except RuntimeError as error:  # MONAI wraps whatever a config raises in one
        if isinstance(error.__cause__, InputError | OSError):
            raise error.__cause__ from error.__cause__.__cause__
        raise
    finally:
        running.reset(token)


def run(parser: ConfigParser, name: str) -> Any:
    """Run the steps of `initialize`, then those of `name`, and return what the last one gives."""
    steps = [f"{part}::{index}" for part in ("initialize", name) for index in range(len(parser[part]))]
    return [resolve(parser, step) for step in steps][-1]


def requested_settings(preset: str, ids: dict[str, Any]) -> Settings:
    """What a training would use. This checks the overrides before any work."""
    return resolve(parse(preset_configs(preset), as_ids(ids)), "requested")


def preset_configs(preset: str) -> list[str]:
    check_choice("--preset", preset, PRESETS)
    return PRESETS[preset]


def as_ids(ids: dict[str, Any]) -> dict[str, Any]:
    """Turn paths into `Path`s: a config would read `$`, `@`, `%` and `#` in their text as its own syntax."""
    kinds: dict[str, Any] = dict.fromkeys(overrides.PATH_IDS, Path | None)
    kinds["pretrained"] = bool | Path
    if ids.get("start_from") == STARTER:
        del kinds["start_from"]
    return {name: checked(kinds[name], value, name=name) if name in kinds else value for name, value in ids.items()}
