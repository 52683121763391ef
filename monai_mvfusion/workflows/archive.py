"""Unpack a received bundle as untrusted data, and check it against its checksums."""

import hashlib
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from monai_mvfusion.errors import InputError
from monai_mvfusion.files import read_json

CHECKSUMS = "checksums.json"
MAX_BYTES = 2**30  # an exported ResNet-50 unpacks to about 0.3 GiB
MAX_MEMBERS = 200


def unpack(archive: Path, into: Path) -> Path:
    """Unpack an exported zip and return the bundle's folder."""
    try:
        with zipfile.ZipFile(archive) as zipped:
            members = zipped.infolist()
            # zipfile never reads more than a member's declared size.
            if len(members) > MAX_MEMBERS or sum(member.file_size for member in members) > MAX_BYTES:
                raise InputError(f"{archive} unpacks to more than 1 GiB or {MAX_MEMBERS} files, which no export does.")
            paths = [PureWindowsPath(member.filename) for member in members]  # knows both separators, and drives
            for member, path in zip(members, paths, strict=True):
                if path.anchor or ".." in path.parts or path.parts[:1] != paths[0].parts[:1] or not path.parts:
                    raise InputError(f"{archive} has a member outside its folder: {member.filename!r}.")
            zipped.extractall(into)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise InputError(f"{archive} is not a run's folder or a whole, exported zip: {error}.") from error
    if not paths or not (into / paths[0].parts[0] / CHECKSUMS).is_file():
        raise InputError(f"{archive} has no {CHECKSUMS}, so `mvfusion export` did not write it.")
    return into / paths[0].parts[0]


def verify_checksums(root: Path, *, shown_as: object) -> None:
    """Check an export, packed or not. A run has no checksums, and configs are judged by `configs_for`."""
    if not (root / CHECKSUMS).exists():
        return
    listed = read_json(root / CHECKSUMS)
    if not isinstance(listed, dict) or listed.get("format") != 1 or not isinstance(listed.get("sha256"), dict):
        raise InputError(f"{shown_as}: {CHECKSUMS} is damaged, or from a later monai-mvfusion.")
    present = {file.relative_to(root).as_posix(): file for file in root.glob("*/*") if file.is_file()}
    present |= {file.name: file for file in root.glob("*") if file.is_file()}
    for name in sorted({*listed["sha256"], "models/model.pt", "models/settings.json"}):
        if not name.startswith("configs/") and (
            name not in present or sha256(present[name]) != listed["sha256"].get(name)
        ):
            raise InputError(f"{shown_as}: {name} does not match its checksum. It was changed or damaged after export.")


def sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
