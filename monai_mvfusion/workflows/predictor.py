"""A model that stays loaded, for programs that score a few breasts at a time."""

import os
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import torch

from monai_mvfusion.cohort.datalist import VIEWS, Item
from monai_mvfusion.errors import InputError
from monai_mvfusion.files import StrPath
from monai_mvfusion.inference.scores import Score, score_items
from monai_mvfusion.runs.model import Model, open_model
from monai_mvfusion.workflows import bundle
from monai_mvfusion.workflows.explanations import Explainer, explain_views, findings_of


class Predictor:
    """inference.json, built once. It gives the probabilities of `mvfusion predict`, and may be shared by threads.

    Args:
        model: a run, an exported zip, or what `open_model` gives.
        ids: those of inference.json, such as `device` and `precision`.

    Example:
        with Predictor("run") as predictor:
            (breast,) = predictor.score([{"CC": "cc.dcm", "MLO": "mlo.dcm"}])
    """

    def __init__(self, model: StrPath | Model, *, trust: bool = False, **ids: Any) -> None:
        with ExitStack() as stack:
            self.model = model if isinstance(model, Model) else stack.enter_context(open_model(model, trust=trust))
            self.settings = self.model.settings
            ids["bundle_root"] = self.model.folder.root
            parser = bundle.parse(["inference.json"], ids, configs=self.model.configs)
            parser["breasts"] = None
            self.evaluator = bundle.resolve(parser, "evaluator")
            self.evaluator.network.load()
            self._resources = stack.pop_all()
        self._lock = threading.Lock()
        self._maps: dict[tuple, torch.Tensor] = {}  # of the last call of `score`, for `explain`

    def score(self, breasts: Sequence[Item]) -> list[Item]:
        """Each breast, a dict with the paths `CC` and `MLO`, plus its `probability`, `prediction` and `status`.

        A model with a finder also gives a scored breast its `findings`: dicts of `view`, `rank`, `x`, `y` and `score`.
        """
        items = [breast | {view: breast.get(view) and os.fspath(breast[view]) for view in VIEWS} for breast in breasts]
        if any(not (item["CC"] or item["MLO"] or item.get("status")) for item in items):
            raise InputError("A breast needs the path of at least one view, under the key 'CC' or 'MLO'.")

        def on_score(index: int, score: Score, loaded: Item) -> Score | None:
            if score["probability"] is None or not {"maps", "placement"} <= loaded.keys():
                return None
            row = items[index] | score
            self._maps[_key(row)] = loaded["maps"]
            return {"findings": findings_of(explain_views(self.evaluator.network, self.settings, row, loaded))}

        with self._lock:
            self._maps.clear()
            scores = score_items(self.evaluator, self.settings, items, on_score=on_score)
        return [item | score for item, score in zip(items, scores, strict=True)]

    def explain(self, breast: Item, out: StrPath, *, heatmaps: bool = True, dicom: bool = False) -> list[Path]:
        """Write the heatmaps or DICOM results of a scored breast that has `patient`, `study` and `laterality`."""
        network = self.evaluator.network
        explainer = Explainer(network, self.settings, Path(out), heatmaps=heatmaps, dicom=dicom)
        with self._lock:
            loaded = self.settings.preprocessing.transform()(breast)
            if _key(breast) in self._maps:
                loaded["maps"] = self._maps[_key(breast)]
            elif network.has_finder:
                network(loaded["image"].as_tensor()[None].to(network.hardware.device))
                loaded["maps"] = network.last_outputs["maps"][0]
            return explainer.write(breast, explain_views(network, self.settings, breast, loaded))

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _key(scored: Item) -> tuple:
    return scored.get("CC"), scored.get("MLO"), scored["probability"]
