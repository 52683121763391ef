"""Scores kept as they are made, so that an interrupted prediction carries on."""

import contextlib
import hashlib
import json
import secrets
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from monai_mvfusion.cohort.datalist import VIEWS, Item
from monai_mvfusion.inference.scores import Score
from monai_mvfusion.training import distributed


class Journal:
    """Lines of a key and a score, in a hidden folder of the output. A key covers the model, options and files."""

    def __init__(self, output_dir: Path, *, signature: str) -> None:
        self.folder, self.signature = output_dir / ".unfinished", signature
        self._pictures = output_dir / ".pictures"

    def key(self, item: Item) -> str:
        stamps = [_stamp(item[view]) for view in VIEWS]
        breast = [item["patient"], item["study"], item["laterality"]]
        return hashlib.blake2b(ascii([self.signature, breast, stamps]).encode(), digest_size=12).hexdigest()

    def read(self) -> dict[str, Score]:
        # Machines may each see a folder of their own.
        return {key: score for shard in distributed.gather(dict(self._lines())) for key, score in shard.items()}

    @contextlib.contextmanager
    def writer(self) -> Iterator[Callable[[str, Score], None]]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / f"{secrets.token_hex(6)}.jsonl").open("w", encoding="utf-8", buffering=1) as stream:
            yield lambda key, score: print(json.dumps([key, score]), file=stream)

    def note_pictures(self, files: list[Path]) -> None:
        with self._pictures.open("a", encoding="utf-8") as stream:
            stream.writelines(f"{file.relative_to(self._pictures.parent).as_posix()}\n" for file in files)

    def remove_earlier_pictures(self) -> None:
        """Another prediction's heatmaps and DICOM results would pass for this one's. Only those that we wrote go."""
        if self._pictures.exists():
            out, listed = self._pictures.parent, set(self._pictures.read_text("utf-8").splitlines())
            for file in (*out.glob("heatmaps/*"), *out.glob("dicom/**/*")):
                if file.relative_to(out).as_posix() in listed:
                    file.unlink()
            self._pictures.unlink()

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _lines(self) -> Iterator[tuple[str, Score]]:
        for file in self.folder.glob("*.jsonl"):
            for line in file.read_bytes().splitlines():
                with contextlib.suppress(ValueError):  # a killed process leaves half a line
                    key, score = json.loads(line)
                    yield key, score


def _stamp(path: str | None) -> object:
    try:
        status = Path(path).stat() if path else None
    except OSError:
        status = None
    return path, status and (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
