"""The zip of an export, with its checksums, configs and licence."""

import hashlib
import json
import re
import zipfile
from importlib.metadata import distribution
from pathlib import Path

from monai_mvfusion.configs import CONFIGS, config_files, edited_configs
from monai_mvfusion.errors import InputError
from monai_mvfusion.files import atomic_path
from monai_mvfusion.runs.folder import CHECKSUMS


def write_zip(out: Path, files: dict[str, bytes]) -> None:
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in sorted(files.items())}
    files = files | {CHECKSUMS: json.dumps({"format": 1, "sha256": digests}, indent=1).encode()}
    with atomic_path(out, private=False) as scratch, zipfile.ZipFile(scratch, "w") as zipped:
        for name, content in sorted(files.items()):
            member = zipfile.ZipInfo(f"{out.stem}/{name}")  # with no date
            member.external_attr = 0o644 << 16
            zipped.writestr(member, content)


def exported_configs(folder: Path) -> dict[str, bytes]:
    """Edited configs travel too, but not with a path or a data list that was typed into them."""
    for name in (*edited_configs(folder), *(file.name for file in folder.glob("metadata.json"))):
        added = set((folder / name).read_text("utf-8").split()) - set((CONFIGS / name).read_text("utf-8").split())
        if paths := sorted(word for word in added if re.search(r"\w[/\\]|[/\\]\w|\.(json|dcm|png|jpg|pt|zip)\b", word)):
            raise InputError(f"{folder / name} holds a path, which must not leave in an export: {paths[0]}")
    return {f"configs/{file.name}": file.read_bytes() for file in config_files(folder)}


def licence() -> bytes:
    return next(file for file in distribution("monai-mvfusion").files or [] if file.name == "LICENSE").read_binary()
