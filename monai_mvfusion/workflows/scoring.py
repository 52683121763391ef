"""Breasts in, scored breasts out, through a bundle's evaluator. Prediction, evaluation and the hosts all come here."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ignite.engine import Events
from monai.engines import SupervisedEvaluator

from monai_mvfusion.cohort.datalist import VIEWS, Item
from monai_mvfusion.files import StrPath
from monai_mvfusion.training import distributed
from monai_mvfusion.workflows import launch
from monai_mvfusion.workflows.layout import RunFolder
from monai_mvfusion.workflows.settings import DEMO_NOTE, Settings
from monai_mvfusion.workflows.training_data import why_unscorable

Score = dict[str, Any]


def bundle_settings(bundle_root: StrPath) -> Settings:
    """The settings of the bundle's model or, before training, of the default recipe."""
    stored = RunFolder(Path(bundle_root)).settings
    return Settings.read(stored) if stored.exists() else launch.resolve(launch.parse(["train.json"], {}), "requested")


def score_items(
    evaluator: SupervisedEvaluator,
    settings: Settings,
    items: Sequence[Item],
    *,
    on_score: Callable[[int, Score], None] = lambda index, score: None,
) -> list[Score]:
    """A `probability`, `prediction` and `status` for each item. Under torchrun each process scores a share.

    `on_score` is called with each place in `items` that this process has scored, as the work goes on.
    """
    reasons = [why_unscorable(item, single_views=settings.recipe.single_views) for item in items]
    scores = {index: _score(settings, None, f"not scored: {why}") for index, why in enumerate(reasons) if why}
    places = [index for index, why in enumerate(reasons) if not why]

    def record() -> None:
        batch, probabilities = evaluator.state.batch, evaluator.state.output["pred"][:, 1].tolist()
        for position, error, probability in zip(batch["index"], batch["errors"], probabilities, strict=True):
            index = places[position]
            views = [view for view in VIEWS if items[index].get(view)]
            if error:
                view = next((view for view in views if Path(items[index][view]) == Path(error.path)), "image")
                scores[index] = _score(settings, None, f"not scored: {view}: {error.reason}")
            else:
                scores[index] = _score(settings, probability, "ok" if views[1:] else f"single view: {views[0]} only")
            on_score(index, scores[index])

    loader: Any = evaluator.data_loader
    loader.dataset.data = [items[index] for index in places]
    evaluator.state.epoch_length = len(loader)
    if len(loader):
        with evaluator.add_event_handler(Events.ITERATION_COMPLETED, record):
            evaluator.run()
    for shard in distributed.gather(scores):
        scores |= shard
    return [scores[index] for index in range(len(items))]


def _score(settings: Settings, probability: float | None, status: str) -> Score:
    prediction = None if probability is None else int(probability >= settings.threshold)
    note = {"note": DEMO_NOTE} if settings.demo else {}
    return {"probability": probability, "prediction": prediction, "status": status} | note
