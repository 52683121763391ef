"""The model that is being served, its scores, and the breast of which it is least sure."""

import logging
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np

from monai_mvfusion.cohort.datalist import Item
from monai_mvfusion.files import StrPath
from monai_mvfusion.integrations.label.workspace import Workspace, for_reply
from monai_mvfusion.runs.model import cautions
from monai_mvfusion.task import grade
from monai_mvfusion.workflows import Predictor

logger = logging.getLogger(__name__)

BREASTS_PER_STEP = 8
PATIENCE_SECONDS = 20.0


class ServedModel:
    """Follows the workspace's latest round, and scores every breast with it in the background.

    One thread does all the scoring, in short steps, so a request waits for one step and never meets a change of model.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._worker = ThreadPoolExecutor(1)
        self._source: StrPath | None = None
        self._predictor: Predictor
        self._about: dict[str, Any] = {}
        self._scores: dict[str, Item] = {}
        self._waiting: list[str] = []
        self._all_scored = threading.Event()

    def refresh(self) -> None:
        """Load the latest model, if it is not the one in use."""
        if self.workspace.served_model() != self._source:
            self._worker.submit(self._refresh).result()

    def describe(self) -> dict[str, Any]:
        """The `model`'s path, its `threshold` and its `cautions`."""
        self.refresh()
        return self._about

    def score(self, name: str) -> Item:
        """A breast's `probability`, `prediction` and `status`, with the model's description."""
        self.workspace.breast(name)
        self.refresh()
        return self._worker.submit(lambda: self._score([name])[name]).result()

    def next_to_label(self, *, skip: Iterable[str] = (), patience: float = PATIENCE_SECONDS) -> Item | None:
        """The most uncertain unlabelled breast. After `patience` seconds, of those that are scored so far."""
        self.refresh()
        skipped = set(skip)
        names = [name for name in self.workspace.unlabelled() if name not in skipped]
        finished = self._all_scored.wait(patience)
        while True:
            scores = self._worker.submit(lambda: {key: self._scores[key] for key in names if key in self._scores})
            if name := most_uncertain(scores.result()):
                return scores.result()[name] | {"id": name, "scored": len(scores.result()), "candidates": len(names)}
            if finished:
                return None
            finished = self._all_scored.is_set()

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)
        if self._source:
            self._predictor.close()

    def _refresh(self) -> None:
        source = self.workspace.served_model()
        predictor = Predictor(source, trust=self.workspace.trust)
        if self._source:
            self._predictor.close()
        self._source, self._predictor, self._scores = source, predictor, {}
        settings = predictor.settings
        self._about = {"model": str(source), "threshold": settings.threshold, "cautions": cautions(settings)}
        logger.info(" ".join([f"Serving {source}.", *cautions(settings)]))
        # Taken from the end, so the unlabelled ones go first. The rest may yet lose their labels.
        self._waiting = sorted(self.workspace.breasts, key=lambda name: name not in self.workspace.labels)
        self._all_scored.clear()
        self._worker.submit(self._step, self._waiting)

    def _step(self, waiting: list[str]) -> None:
        if waiting is not self._waiting:  # A newer model has taken over.
            return
        names = [waiting.pop() for _ in range(min(BREASTS_PER_STEP, len(waiting)))]
        try:
            self._score(names)
        except Exception:  # Nobody waits for this step, so nobody else would hear of it.
            logger.exception(f"Could not score {', '.join(names)}")
        if waiting:
            with suppress(RuntimeError):  # closed meanwhile
                self._worker.submit(self._step, waiting)
        else:
            self._all_scored.set()

    def _score(self, names: list[str]) -> dict[str, Item]:
        rows = self._predictor.score([self.workspace.breasts[name] for name in names])
        scores = {name: for_reply(row | self._about) for name, row in zip(names, rows, strict=True)}
        self._scores |= scores
        return scores


def most_uncertain(scores: Mapping[str, Item]) -> str | None:
    """The breast whose grade is nearest to a threshold, where the decision could go either way."""
    distances = [
        (np.abs(np.subtract(score["threshold"], grade(score))).min(), name)
        for name, score in scores.items()
        if score["probability"] is not None
    ]
    return min(distances)[1] if distances else None
