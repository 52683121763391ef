"""Scores kept as they are made, so that an interrupted prediction carries on."""

import contextlib
import hashlib
import json
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from monai_mvfusion.cohort.datalist import VIEWS, Item
from monai_mvfusion.files import create_file, write_text
from monai_mvfusion.inference.scores import Score
from monai_mvfusion.runs.swap import files_in


class Journal:
    """A line for each scored breast: a key, its score and its files in `draft`.

    A key covers the model, the options and the breast's images.
    """

    def __init__(self, output_dir: Path, draft: Path, *, signature: str) -> None:
        self.folder, self.draft, self.signature = output_dir / ".unfinished", draft, signature

    def key(self, item: Item) -> str:
        stamps = [_stamp(item[view]) for view in VIEWS]
        breast = [item["patient"], item["study"], item["laterality"]]
        return hashlib.blake2b(ascii([self.signature, breast, stamps]).encode(), digest_size=12).hexdigest()

    def resume(self, keys: Sequence[str]) -> dict[str, Score]:
        """The scores that `keys` already have. Whatever else an earlier attempt left is dropped, files included."""
        wanted, drafted = set(keys), set(files_in(self.draft))
        kept = [(key, score, files) for key, score, files in self._lines() if key in wanted and drafted >= set(files)]
        old_files = list(self.folder.glob("*.jsonl"))
        if kept:
            write_text(self._new_file(), "".join(f"{json.dumps(line)}\n" for line in kept))
        for file in old_files:
            file.unlink()
        for name in drafted.difference(*(files for _, _, files in kept)):
            (self.draft / name).unlink()
        return {key: score for key, score, _ in kept}

    @contextlib.contextmanager
    def writer(self) -> Iterator[Callable[[str, Score, Sequence[Path]], None]]:
        with create_file(self._new_file()).open("w", encoding="utf-8", buffering=1) as stream:

            def write(key: str, score: Score, files: Sequence[Path]) -> None:
                names = [file.relative_to(self.draft).as_posix() for file in files]
                print(json.dumps([key, score, names]), file=stream)

            yield write

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _new_file(self) -> Path:
        return self.folder / f"{secrets.token_hex(6)}.jsonl"

    def _lines(self) -> Iterator[tuple[str, Score, list[str]]]:
        for file in self.folder.glob("*.jsonl"):
            for line in file.read_bytes().splitlines():
                with contextlib.suppress(ValueError):  # a killed process leaves half a line
                    key, score, files = json.loads(line)
                    yield key, score, files


def _stamp(path: str | None) -> object:
    try:
        status = Path(path).stat() if path else None
    except OSError:
        status = None
    return path, status and (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
