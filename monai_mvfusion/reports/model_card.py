"""The model card of an export, from settings, counts and metrics alone."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from monai_mvfusion.evaluation.intervals import as_text
from monai_mvfusion.evaluation.metrics import METRICS


def model_card(
    *,
    settings: Mapping[str, Any],
    cohort: Mapping[str, Mapping[str, int]],
    metrics: Mapping[str, Any] | None,
    cautions: Sequence[str],
    overlap_checked: bool,
) -> str:
    cards = Environment(
        loader=PackageLoader(__package__), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    cards.filters |= {"estimate": as_text, "text": _text}
    return cards.get_template("model_card.md").render(
        settings=settings,
        cohort=cohort,
        metrics=metrics,
        metric_names=METRICS,
        cautions=cautions,
        overlap_checked=overlap_checked,
    )


def _text(value: object) -> str:
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(str(value).split()))
