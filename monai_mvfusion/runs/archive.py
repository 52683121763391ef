"""Unpack a received bundle as untrusted data, and check it against its checksums."""

import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from monai_mvfusion import configs
from monai_mvfusion.errors import InputError
from monai_mvfusion.files import read_json, sha256
from monai_mvfusion.runs.folder import CHECKSUMS

MAX_BYTES = 4 * 2**30  # an export holds its weights three times: about 1 GiB with a ViT-B, and 3.5 with a ViT-L
MAX_MEMBERS = 200
# A file more could be code that `python -m monai.bundle` imports.
MEMBERS = {
    CHECKSUMS,
    "LICENSE",
    "docs/README.md",
    *(f"configs/{name}" for name in configs.NAMES),
    *(f"models/{name}" for name in ("model.pt", "model.ts", "model.onnx", "settings.json")),
    *(
        f"self_test/{name}"
        for name in ("expected.json", "clear-CC.png", "clear-MLO.png", "mass-CC.png", "mass-MLO.png")
    ),
}


def unpack(archive: Path, into: Path) -> Path:
    """Unpack an exported zip and return the bundle's folder."""
    try:
        with zipfile.ZipFile(archive) as zipped:
            members = zipped.infolist()
            # zipfile never reads more than a member's declared size.
            if len(members) > MAX_MEMBERS or sum(member.file_size for member in members) > MAX_BYTES:
                raise InputError(f"{archive} unpacks to more than 4 GiB or {MAX_MEMBERS} files, which no export does.")
            paths = [PureWindowsPath(member.filename) for member in members]  # knows both separators, and drives
            for member, path in zip(members, paths, strict=True):
                if path.anchor or ".." in path.parts or path.parts[:1] != paths[0].parts[:1] or not path.parts:
                    raise InputError(f"{archive} has a member outside its folder: {member.filename!r}.")
            zipped.extractall(into)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise InputError(f"{archive} is not a run's folder or a whole, exported zip: {error}.") from error
    if not paths or not (into / paths[0].parts[0] / CHECKSUMS).is_file():
        raise InputError(f"{archive} has no {CHECKSUMS}, so `mvfusion export` did not write it.")
    refuse_extra_files(into / paths[0].parts[0], shown_as=archive)
    return into / paths[0].parts[0]


def refuse_extra_files(root: Path, *, shown_as: object) -> None:
    if extra := sorted({file.relative_to(root).as_posix() for file in root.rglob("*") if not file.is_dir()} - MEMBERS):
        raise InputError(f"{shown_as} holds {extra[0]!r}, which is no part of an export.")


def verify_checksums(root: Path, *, shown_as: object) -> None:
    """Check an export, packed or not. A run has no checksums, and configs are judged by `configs_for`."""
    if not (root / CHECKSUMS).exists():
        return
    listed = read_json(root / CHECKSUMS)
    if not isinstance(listed, dict) or listed.get("format") != 1 or not isinstance(listed.get("sha256"), dict):
        raise InputError(f"{shown_as}: {CHECKSUMS} is damaged, or from a later monai-mvfusion.")
    for name in sorted(MEMBERS - {CHECKSUMS}):
        file = root / name
        if not name.startswith("configs/") and (sha256(file) if file.is_file() else None) != listed["sha256"].get(name):
            raise InputError(f"{shown_as}: {name} does not match its checksum. It was changed or damaged after export.")
