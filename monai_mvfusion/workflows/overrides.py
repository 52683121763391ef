"""Check what was passed to a config. MONAI accepts a mistyped override in silence."""

import hashlib
import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from pydoc import locate
from typing import Any

from monai.bundle import ConfigComponent, ConfigParser

from monai_mvfusion.configs import PRESETS, as_released, options_of
from monai_mvfusion.errors import InputError, check_choice, check_option, flag, suggest
from monai_mvfusion.files import read_json
from monai_mvfusion.training import distributed

PATH_IDS = ("bundle_root", "datalist", "dataset_dir", "output_dir", "start_from")
_MONAI_IDS = {"_meta_", "finalize", "run_name"}
_TRACKING_IDS = {"save_execute_config", "output_dir"}

Config = dict[str, Any]


def check_plain_ids(ids: dict[str, Any], config: Config) -> None:
    """For `mvfusion` and Python callers, who set options only, and whose text is never evaluated."""
    for name, value in ids.items():
        check_option(name, options_of(config))
        parts = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(part, dict | list) or (isinstance(part, str) and part[:1] in "$@%") for part in parts):
            raise InputError(f"{flag(name)} cannot be {value!r}. Expressions belong in a config, run by monai.bundle.")


def check_config(config: Config, name: str, folder: Path) -> None:
    """For a running config that began as the package's `name`, and that may have been edited or overridden."""
    standard = read_json(as_released(folder, name))
    # MONAI's habit is to lay evaluate.json over train.json.
    known = (read_json(as_released(folder, "train.json")) if "train" in config else {}) | standard
    referenced = set(re.findall(r"[@%](\w+)", json.dumps(config, default=lambda _: None)))
    allowed = {*known, *referenced, *_MONAI_IDS, *(_TRACKING_IDS if "save_execute_config" in config else ())}
    for key in config.keys() - allowed:
        check_option(key, options_of(standard))
    for key in PATH_IDS:
        value = config.get(key)
        if isinstance(value, int | float):
            raise InputError(f"{flag(key)} {value} was read as a number. Write it as ./{value}")
        if isinstance(value, str) and "::" in value and value[0] not in "$@":
            raise InputError(
                f"{flag(key)} became {value!r}: MONAI reads # as its own syntax. Use mvfusion, or another path."
            )
    for component in _components(config):
        _check_arguments(component)


def wiring_edits(config: Config, folder: Path) -> str | None:
    """A hash of how a training's wiring differs from its release's, or None if it does not."""
    check_choice("--preset", config["preset"], PRESETS)
    names = PRESETS[config["preset"]]
    plain = ConfigParser.load_config_files([str(as_released(folder, name)) for name in names])
    default = read_json(as_released(folder, "train.json"))
    if names[1:] and all(config.get(key) == default.get(key) for key in ("optimizer", "frozen_epochs")):
        files = json.dumps(names, separators=(",", ":"))
        raise InputError(f"--preset only names a recipe. Use --config_file '{files}'.")
    if distributed.world_size() > 1:
        if config["network"] == plain["network"]:
            raise InputError("Under torchrun, add multi_gpu_train.json to --config_file, after train.json.")
        plain |= read_json(as_released(folder, "multi_gpu_train.json"))
    wiring = plain.keys() - {*options_of(plain), "config_dir", "run"}
    edits = {name: config.get(name) for name in wiring if config.get(name) != plain[name]}
    return hashlib.sha256(json.dumps(edits, sort_keys=True, default=repr).encode()).hexdigest() if edits else None


def _components(config: Any) -> Iterator[Config]:
    if ConfigComponent.is_instantiable(config):
        yield config
    if isinstance(config, dict | list):
        for part in config.values() if isinstance(config, dict) else config:
            yield from _components(part)


def _check_arguments(component: Config) -> None:
    name = component["_target_"]
    target = locate(name) if isinstance(name, str) else None
    if callable(target):
        parameters = inspect.signature(target).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            for key in component.keys() - ConfigComponent.non_arg_keys - parameters.keys():
                raise InputError(f"{name} has no argument {key!r}. {suggest(key, parameters)}")
