"""Breasts in, scored breasts out, through a bundle's evaluator. Prediction, evaluation and the hosts all come here."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from ignite.engine import Events
from monai.engines import SupervisedEvaluator

from monai_mvfusion.cohort.datalist import VIEWS, Item
from monai_mvfusion.cohort.fallback import fall_back
from monai_mvfusion.inference import embeddings
from monai_mvfusion.runs.settings import DEMO_NOTE, Settings
from monai_mvfusion.runs.training_data import require_files, why_unscorable
from monai_mvfusion.task import SCORE_KEYS
from monai_mvfusion.training import distributed

logger = logging.getLogger(__name__)

Score = dict[str, Any]
_CHECK = "check: "
OnScore = Callable[[int, Score, Item], Score | None]


def _nothing(index: int, score: Score, loaded: Item) -> None:
    return None


def score_items(
    evaluator: SupervisedEvaluator,
    settings: Settings,
    items: Sequence[Item],
    *,
    on_score: OnScore = _nothing,
) -> list[Score]:
    """A `status` and what `Task.score` gives, for each item. Under torchrun each process scores a share.

    `on_score` is called with each place in `items` that this process has scored, as the work goes on, with its score
    and what the transform made of it, which has the finder's `maps` too. What it returns is added to the score.
    Where a chosen image is unusable and one of the item's `spares` takes its place, the score also has the new `CC`
    and `MLO`.
    """
    reasons = [why_unscorable(item, single_views=settings.recipe.single_views) for item in items]
    scores = {index: _score(settings, None, f"not scored: {why}") for index, why in enumerate(reasons) if why}
    places = [index for index, why in enumerate(reasons) if not why]

    def record() -> None:
        batch, outputs = evaluator.state.batch, evaluator.state.output["pred"].tolist()
        beside = getattr(evaluator.network, "last_outputs", {})  # a network of the user's has none
        doubts = batch.get("doubts", [""] * len(outputs))  # a transform of the user's may give none
        for position, error, probabilities, doubt in zip(batch["index"], batch["errors"], outputs, doubts, strict=True):
            index = places[position]
            views = [view for view in VIEWS if items[index].get(view)]
            if error:
                view = next((view for view in views if Path(items[index][view]) == Path(error.path)), "image")
                scores[index] = _score(settings, None, f"not scored: {view}: {error.reason}")
            else:
                scores[index] = _score(settings, probabilities, _status(views, doubt))
            row = batch["index"].index(position)
            loaded = {key: values[row] for key, values in (batch | beside).items()}
            if not error and "embedding" in beside:
                scores[index]["embedding"] = embeddings.as_text(loaded["embedding"])
            scores[index] |= on_score(index, scores[index], loaded) or {}

    loader: Any = evaluator.data_loader
    loader.dataset.data = [items[index] for index in places]
    evaluator.state.epoch_length = len(loader)
    if len(loader):
        with evaluator.add_event_handler(Events.ITERATION_COMPLETED, record):
            evaluator.run()
    for shard in distributed.gather(scores):
        scores |= shard
    failed = [index for index in places if scores[index]["probability"] is None and items[index].get("spares")]
    if failed:
        scores |= _score_spares(evaluator, settings, {index: items[index] for index in failed}, on_score)
    return [scores[index] for index in range(len(items))]


def _score_spares(
    evaluator: SupervisedEvaluator, settings: Settings, failed: dict[int, Item], on_score: OnScore
) -> dict[int, Score]:
    changes = distributed.from_leader(lambda: {index: fall_back(item) for index, item in failed.items()})
    places = [index for index in failed if changes[index]]
    scores = score_items(
        evaluator,
        settings,
        [failed[index] | changes[index] for index in places],
        on_score=lambda place, score, loaded: on_score(places[place], changes[places[place]] | score, loaded),
    )
    return {index: changes[index] | score for index, score in zip(places, scores, strict=True)}


def score_each_view(
    evaluator: SupervisedEvaluator, settings: Settings, items: list[Item], *, on_score: OnScore = _nothing
) -> list[Item]:
    """Scored breasts. If the model can, those with two views are also scored from each view alone."""
    require_files(items)
    if settings.recipe.single_views and hasattr(evaluator.network, "score_each_view"):
        evaluator.network.score_each_view()  # type: ignore[operator]

    def with_each_view(index: int, score: Score, loaded: Item) -> Score:
        added = on_score(index, score, loaded) or {}
        if score["probability"] is not None and all(map((items[index] | score).get, VIEWS)):
            for view in VIEWS:
                if (logits := loaded.get(f"logits_{view}")) is not None:
                    added |= _of_view(view, settings.task.score(logits.softmax(-1).tolist(), settings.thresholds))
        return added

    scores = score_items(evaluator, settings, items, on_score=with_each_view)
    rows = [item | score for item, score in zip(items, scores, strict=True)]
    log_doubts(rows)
    # A network that cannot give them in the same pass is shown each view on its own.
    scored = [row for row in rows if row["probability"] is not None and "probability_CC" not in row]
    pairs = [row for row in scored if all(map(row.get, VIEWS)) and settings.recipe.single_views]
    for view, other in (VIEWS, VIEWS[::-1]):
        alone = score_items(evaluator, settings, [row | {other: None, "status": None} for row in pairs])
        for row, score in zip(pairs, alone, strict=True):
            row |= _of_view(view, score)
    return rows


def _of_view(view: str, score: Score) -> Score:
    return {f"{key}_{view}": score[key] for key in SCORE_KEYS if key in score}


def log_doubts(scores: Iterable[Score]) -> None:
    """Say how many breasts were scored from an image that was corrected or is in doubt, and why."""
    doubted = [score["status"].partition(_CHECK)[2] for score in scores if score["probability"] is not None]
    kinds = [{doubt.split(": ", 1)[-1] for doubt in doubts.split("; ")} for doubts in doubted if doubts]
    if kinds:
        counts = Counter(kind for breast in kinds for kind in sorted(breast)).most_common()
        lines = "".join(f"\n{count:>8}  {kind}" for kind, count in counts)
        logger.warning(f"Scored breasts with an image to check (see their status): {len(kinds)}{lines}")


def _status(views: Sequence[str], doubts: str) -> str:
    parts = [] if len(views) == len(VIEWS) else [f"single view: {views[0]} only"]
    if doubts:
        parts.append(_CHECK + doubts)
    return "; ".join(parts) or "ok"


def _score(settings: Settings, probabilities: list[float] | None, status: str) -> Score:
    score = {"probability": None, "prediction": None}
    if probabilities:
        score = settings.task.score(probabilities, settings.thresholds)
    note = DEMO_NOTE if settings.demo else settings.starter_note
    return score | {"status": status} | ({"note": note} if note else {})
