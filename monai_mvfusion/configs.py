"""The package's own bundle: finding it, copying it, and telling an edited copy from it."""

import hashlib
import json
import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from monai_mvfusion import __version__
from monai_mvfusion.errors import InputError
from monai_mvfusion.files import StrPath, read_json, require_empty, write_bytes

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parent
# A wheel carries the bundle inside the package; a checkout has it at the top.
BUNDLE = (
    _PACKAGE / "bundle"
    if (_PACKAGE / "bundle").is_dir()
    else _PACKAGE.parent / "bundles" / "mvfusion_mammo_classification"
)
CONFIGS = BUNDLE / "configs"
NAMES = (
    "evaluate.json",
    "finetune.json",
    "inference.json",
    "logging.conf",
    "metadata.json",
    "multi_gpu_train.json",
    "paper.json",
    "train.json",
)
PRESETS = {
    "default": ["train.json"],
    "finetune": ["train.json", "finetune.json"],
    "paper": ["train.json", "paper.json"],
}
RELEASED = Path(__file__).with_name("released_configs.json")


def init(folder: StrPath) -> Path:
    """Put a fresh copy of the bundle in a new or empty folder."""
    folder = Path(folder)
    require_empty(folder)
    copy_bundle(CONFIGS, folder, private=False)
    logger.info(f"Wrote a fresh bundle in {folder}")
    return folder


def options_of(config: dict[str, Any]) -> list[str]:
    """A config lists what may be set first, and its wiring from `config_dir` on."""
    names = [name for name in config if name not in ("imports", "_meta_")]
    return names[: names.index("config_dir")] if "config_dir" in names else names


def copy_bundle(configs: Path, folder: Path, *, private: bool = True) -> None:
    """Copy `configs`, and the package's bundle docs where `folder` has none of that name."""
    docs = [file for file in (BUNDLE / "docs").iterdir() if not (folder / "docs" / file.name).exists()]
    for part, files in (("configs", config_files(configs)), ("docs", docs)):
        for file in files:
            write_bytes(folder / part / file.name, file.read_bytes(), private=private)


def config_digests(configs: Path) -> dict[str, str]:
    """A hash of each file, blind to the white space that editors and git change. Mere description is left out."""
    files = (file for file in config_files(configs) if not _only_describes(file))
    return {file.name: hashlib.sha256(b" ".join(file.read_bytes().split())).hexdigest() for file in files}


def _only_describes(file: Path) -> bool:
    # MONAI's own command also runs the imports and macros that it finds in metadata.json.
    return file.name == "metadata.json" and not re.search(r'(?<!\\)"[$%]', json.dumps(read_json(file)))


def edited_configs(configs: Path) -> list[str]:
    """The files in `configs` that no release up to this one has shipped."""
    released, current = read_json(RELEASED), config_digests(CONFIGS)
    digests = config_digests(configs)
    return [name for name, digest in digests.items() if digest not in (current.get(name), *released.get(name, []))]


def as_released(configs: Path, name: str) -> Path:
    """What to compare a running config with: the bundle's own file if a release shipped it, else the package's."""
    return configs / name if (configs / name).is_file() and name not in edited_configs(configs) else CONFIGS / name


def configs_for(bundle: Path, *, trust: bool, shown_as: object = None) -> Path:
    """The package's configs, unless the bundle's own are unknown here and the user trusts them."""
    edited = edited_configs(bundle / "configs")
    if edited and not trust:
        # Anyone can write a version into a bundle, so it changes only the advice.
        if later := _later_release(bundle / "configs" / "metadata.json"):
            raise InputError(f"{shown_as or bundle} needs monai-mvfusion {later}, and this is {__version__}. Upgrade.")
        raise InputError(
            f"{shown_as or bundle} has edited configs ({', '.join(edited)}), and a config can run any code. "
            "Read them, and pass --trust to run them."
        )
    return bundle / "configs" if edited else CONFIGS


def _later_release(metadata: Path) -> Version | None:
    with suppress(InputError, LookupError, TypeError, InvalidVersion):
        needed = Version(read_json(metadata)["required_packages_version"]["monai-mvfusion"])
        return needed if needed > Version(__version__) else None
    return None


def config_files(folder: Path) -> list[Path]:
    """Only the package's file names are ever run, copied or exported. Users keep data lists beside them."""
    return [folder / name for name in NAMES if (folder / name).is_file()]
