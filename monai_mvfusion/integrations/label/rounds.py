"""One round of training on the labels, from the model that is being served."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from monai_mvfusion.cohort.datalist import Item
from monai_mvfusion.cohort.index import build_datalist
from monai_mvfusion.cohort.splits import split_items
from monai_mvfusion.errors import InputError, suggest
from monai_mvfusion.integrations.label.workspace import Workspace
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.model import cautions
from monai_mvfusion.runs.seen import Seen, leave_out
from monai_mvfusion.runs.training_data import why_unscorable
from monai_mvfusion.task import DEFAULT_TASK, Task
from monai_mvfusion.workflows import Settings, open_model, train

LEAST_OF_EACH_CLASS = 5
VALIDATION_SHARE = 0.2
# All that a request may set. Label's clients say `max_epochs`.
DEFAULT_OPTIONS: dict[str, Any] = {"max_epochs": 10, "batch_size": 8, "learning_rate": "auto", "seed": 0}
_KEPT_FROM_PARENT = {"view_dropout", "sensitivity", "specificity"}


def train_round(workspace: Workspace, options: Mapping[str, Any]) -> dict[str, Any]:
    """Fine-tune into the next round's folder, which is served once it is finished, and return its `round_stats`."""
    for name in options:
        if name not in DEFAULT_OPTIONS:
            raise InputError(f"A training has no option {name!r}. {suggest(name, DEFAULT_OPTIONS)}")
    task = workspace.labels.task
    require_enough(workspace.labels.rows.values(), task)
    parent = workspace.served_model()
    with open_model(parent, trust=workspace.trust) as model:
        seen, recipe = model.seen, model.settings.recipe

    # Through the index, which refuses IDs that cannot carry a split and finds one image under two patients.
    indexed = build_datalist(
        workspace.studies,
        labels=workspace.labels.table,
        split=(1, 0, 0),
        classes=task.classes,
        **workspace.index_options,
    )
    usable = [item for item in indexed.items("training") if not why_unscorable(item, single_views=recipe.single_views)]
    require_enough(usable, task)
    # `seen` holds absolute paths.
    usable = replace(indexed, sections={"training": usable}).resolved()
    training, validation = extend_split(usable, seen)
    datalist = workspace.folder / "training.json"
    replace(indexed, sections={"training": training, "validation": validation}).save(datalist)

    ids = recipe.model_dump(include=_KEPT_FROM_PARENT) | DEFAULT_OPTIONS | dict(options)
    ids["epochs"] = ids.pop("max_epochs")
    if ids["learning_rate"] == "auto":
        ids["learning_rate"] = 1e-3 if recipe.frozen else 1e-4
    train(datalist, workspace.next_round(), start_from=parent, trust=workspace.trust, overwrite=True, **ids)
    return round_stats(workspace)


def round_stats(workspace: Workspace) -> dict[str, Any]:
    """What the latest round reached, or nothing before the first."""
    if not (run := workspace.last_round()):
        return {}
    settings = Settings.read(RunFolder(run).settings)
    outcome = settings.model_dump()["outcome"]
    return {"round": int(run.name), "model": str(run), "cautions": cautions(settings)} | {
        name: outcome[name] for name in ("best_epoch", "validation_auc", "validation_loss")
    }


def require_enough(labelled: Iterable[Item], task: Task = DEFAULT_TASK) -> None:
    labels = [item["label"] for item in labelled]
    if sum(count >= LEAST_OF_EACH_CLASS for count in task.count(labels).values()) < 2:
        raise InputError(
            f"Too few labels to train on: {task.describe(labels)} breasts that can be used. "
            f"Label at least {LEAST_OF_EACH_CLASS} of each of two classes."
        )


def extend_split(items: Sequence[Item], seen: Seen) -> tuple[list[Item], list[Item]]:
    """Training and validation breasts. A patient whom the parent model has `seen` stays on the same side.

    So a validation patient is never trained on, in any round. The new patients restore the shares.
    """
    rest, training = leave_out(items, seen.trained)
    new, validation = leave_out(rest, seen.validated)
    parts = [(training, 1 - VALIDATION_SHARE), (validation, VALIDATION_SHARE)]
    # A part that lacks a class is served first, and has a share even if it is full.
    parts.sort(key=lambda entry: _has_two_classes(entry[0]))
    shares = [max(share * len(items) - len(part), not _has_two_classes(part)) for part, share in parts]
    if new:
        for (part, _), more in zip(parts, split_items(new, shares, seed=0), strict=True):
            part += more
    for name, part in (("training", training), ("validation", validation)):
        if not _has_two_classes(part):
            raise InputError(
                f"Too few patients to train on: {name} needs two classes, and no patient may be in both training "
                "and validation. Label breasts of more patients whom the model has not seen."
            )
    return training, validation


def _has_two_classes(items: Iterable[Item]) -> bool:
    return len({item["label"] for item in items}) > 1
