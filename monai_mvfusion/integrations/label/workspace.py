"""The folder in which a labelling keeps its labels, pictures and trained models."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from monai_mvfusion.cohort.datalist import Item, load_datalist
from monai_mvfusion.cohort.index import find_breasts
from monai_mvfusion.errors import InputError
from monai_mvfusion.files import StrPath, create_file, locked, require_empty, sha256
from monai_mvfusion.integrations.label.store import LabelStore
from monai_mvfusion.runs.folder import RunFolder, mark_private
from monai_mvfusion.runs.starter import model_source
from monai_mvfusion.task import Task
from monai_mvfusion.workflows import Settings, open_model
from monai_mvfusion.workflows.explanations import breast_name

_MARKER = ".mvfusion-label"


class Workspace(BaseModel):
    """Plain data, because Label hands it to each training process as JSON."""

    folder: Path
    studies: Path
    first_model: Annotated[Literal["starter"] | Path, Field(union_mode="left_to_right")]
    digest: str  # of the first model's weights
    classes: tuple[str, ...]
    trust: bool
    index_options: dict[str, Any]

    @property
    def datalist(self) -> Path:
        return self.folder / "breasts.json"

    @property
    def pictures(self) -> Path:
        return self.folder / "pictures"

    @property
    def rounds(self) -> Path:
        """Each first model has its own line of rounds, so that naming another one never serves the old one's child."""
        return self.folder / "rounds" / self.digest[:8]

    @cached_property
    def breasts(self) -> dict[str, Item]:
        """By an ID that depends on the patient, study and side, and not on file names."""
        return {breast_name(item): item for item in load_datalist(self.datalist).resolved()}

    @cached_property
    def labels(self) -> LabelStore:
        return LabelStore(self.folder, Task(self.classes))

    def breast(self, name: object) -> Item:
        if not isinstance(name, str) or name not in self.breasts:
            raise InputError(f"There is no breast {name!r}. GET /datastore/?output=all lists them.")
        return self.breasts[name]

    def unlabelled(self) -> list[str]:
        return [name for name in self.breasts if name not in self.labels]

    def last_round(self) -> Path | None:
        """The latest round whose training finished."""
        for run in sorted(self.rounds.glob("[0-9]" * 4), reverse=True):
            settings = RunFolder(run).settings
            if settings.is_file() and (outcome := Settings.read(settings).outcome) and outcome.finished:
                return run
        return None

    def served_model(self) -> StrPath:
        return self.last_round() or self.first_model

    def next_round(self) -> Path:
        last = self.last_round()
        return self.rounds / f"{int(last.name) + 1 if last else 1:04d}"


@contextmanager
def open_workspace(
    out: StrPath, model: StrPath, studies: StrPath, *, trust: bool = False, **index_options: str
) -> Iterator[Workspace]:
    """Check the model, find the breasts, and hold `out` against a second server. A refusal writes nothing."""
    folder, studies, source = Path(out).resolve(), Path(studies).resolve(), model_source(model)
    model = source.resolve() if isinstance(source, Path) else source
    for kept in (studies, model):
        if isinstance(kept, Path) and folder.is_relative_to(kept):
            raise InputError(f"--out {folder} is inside {kept}, which is never written to. Name a folder outside it.")
    if not (folder / _MARKER).exists():
        require_empty(folder)
    with open_model(model, trust=trust) as opened:
        opened.network()
        digest, task = sha256(opened.folder.weights), opened.settings.task
    breasts = find_breasts(studies, classes=task.classes, **index_options)

    create_file(folder / _MARKER)
    with locked(folder):
        workspace = Workspace(
            folder=folder,
            studies=studies,
            first_model=model,
            digest=digest,
            classes=task.classes,
            trust=trust,
            index_options=index_options,
        )
        if workspace.datalist.exists() and (earlier := load_datalist(workspace.datalist).task) != task:
            raise InputError(f"{folder} is for labels of {earlier}, and this model tells {task} apart. Name another.")
        mark_private(folder)
        breasts.save(workspace.datalist)
        shutil.rmtree(workspace.pictures, ignore_errors=True)  # The studies may have changed since they were drawn.
        workspace.labels.write_table()
        yield workspace


def for_reply(breast: Item) -> Item:
    """What a client is told of a breast. A reply is UTF-8, which a file's name need not be."""
    return {
        key: value.encode(errors="replace").decode() if isinstance(value, str) else value
        for key, value in breast.items()
        if key not in ("extra", "headers", "spares", "left_out")
    }
