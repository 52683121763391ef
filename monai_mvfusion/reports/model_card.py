"""The model card of an export, from settings, counts and metrics alone."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from monai_mvfusion.evaluation.intervals import Estimate, as_text
from monai_mvfusion.evaluation.metrics import metric_names
from monai_mvfusion.task import Task


def model_card(
    *,
    settings: Mapping[str, Any],
    cohort: Mapping[str, Sequence[int | None]],
    results: Mapping[str, Mapping[str, Any]],
    cautions: Sequence[str],
    overlap_checked: bool,
    min_group: int,
    model: str = "MODEL.zip",
) -> str:
    """The card as Markdown. It shows whatever it is given, so small groups must be left out before.

    Args:
        cohort: for each section its patients, its breasts and the breasts of each class. None is withheld.
        results: for the "out-of-fold" and the "test" breasts, their `metrics` (None if withheld) and, under
            `subgroups`, the metrics of each group of each column.
        model: what the card's commands call the model.
    """
    cards = Environment(
        loader=PackageLoader(__package__), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    cards.filters |= {"estimate": _estimate, "text": _text}
    return cards.get_template("model_card.md").render(
        settings=settings,
        cohort=cohort,
        results=results,
        metric_names=metric_names(Task.parse(settings["class_names"])),
        cautions=cautions,
        overlap_checked=overlap_checked,
        min_group=min_group,
        model=model,
    )


def _estimate(result: Estimate) -> str:
    # The estimate's own note says how few, or that a whole group has one diagnosis.
    return "too few cases" if result["value"] is None else as_text(result)


def _text(value: object) -> str:
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(str(value).split()))
