"""The findings, pictures and DICOM results of one scored breast."""

import hashlib
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from monai_mvfusion import __version__
from monai_mvfusion.cohort.datalist import VIEWS, Item
from monai_mvfusion.errors import ImageError
from monai_mvfusion.evaluation.findings import ViewMap, breast_pixels
from monai_mvfusion.imaging import read_mammogram
from monai_mvfusion.imaging.display import Display, display_of
from monai_mvfusion.imaging.placement import Placement
from monai_mvfusion.reports.overlays import draw_heatmap, mark_findings, write_heatmap
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.task import class_probabilities, grade
from monai_mvfusion.workflows.runtime import FastNetwork

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExplainedView:
    name: str
    map: ViewMap
    placement: Placement
    display: Display | None  # if the transform kept one

    @property
    def findings(self) -> list[Item]:
        """`x` and `y` are the column and the row of a pixel of the image as stored."""
        points = self.placement.points_to_stored([(finding.x, finding.y) for finding in self.map.findings])
        pixels = np.clip(points, 0, np.subtract(self.placement.shape[::-1], 1)).astype(int).tolist()
        return [
            {"view": self.name, "rank": rank, "x": x, "y": y, "score": finding.score}
            for rank, (finding, (x, y)) in enumerate(zip(self.map.findings, pixels, strict=True), 1)
        ]

    def drawn_on(self, display: Display) -> np.ndarray:
        rgb = draw_heatmap(display.gray, self.placement.reduced(display.step).restore(self.map.heat))
        mark_findings(rgb, self.findings, step=display.step)
        return rgb


def explain_views(network: FastNetwork, settings: Settings, row: Item, loaded: Mapping) -> list[ExplainedView]:
    """`loaded` is what `LoadViewPaird` made of the scored breast `row`, with the finder's `maps` if it has them.

    A network with no finder is run again, for its gradients.
    """
    image = loaded["image"].as_subclass(torch.Tensor)
    gradients = {} if "maps" in loaded else network.heatmaps(image)
    views = []
    for name in filter(row.get, VIEWS):
        channel = VIEWS.index(name)
        pixels = image[channel].cpu().numpy()
        breast = breast_pixels(pixels, cropped=bool(settings.preprocessing.crop))
        if "maps" in loaded:
            found = ViewMap.of_finder(loaded["maps"][channel].cpu().numpy(), network.map_extent, breast)
        else:
            heat = gradients.get(name, np.zeros_like(pixels))
            found = ViewMap.of_gradients(heat, class_probabilities(row)[-1], breast)
        placement = Placement.from_numbers(loaded["placement"][channel])
        views.append(ExplainedView(name, found, placement, (loaded.get("displays") or {}).get(name)))
    return views


def findings_of(views: Sequence[ExplainedView]) -> list[Item]:
    return [finding for view in views for finding in view.findings]


class Explainer:
    """Write PNGs into `out`/heatmaps, and a Structured Report with Secondary Captures into `out`/dicom."""

    def __init__(self, network: FastNetwork, settings: Settings, out: Path, *, heatmaps: bool, dicom: bool) -> None:
        self.settings, self.out, self.heatmaps = settings, out, heatmaps
        self._small_pictures = network.has_finder  # at full size they would take longer than the network
        self._version = f"{__version__}+{network.weights_digest[:12]}"  # tells two trained models apart
        self._write_dicom = None
        if dicom:  # imported now, so that a missing extra stops the command before any work
            from monai_mvfusion.reports.dicom import write_dicom_results

            self._write_dicom = write_dicom_results

    def write(self, row: Item, views: Sequence[ExplainedView]) -> list[Path]:
        written, pictures, captures = [], {}, {}
        for view in views:
            display = view.display
            # Read again, since the full-size pixels of every waiting batch would fill the memory.
            if self._write_dicom or display is None:
                image = read_mammogram(row[view.name])
                display = display or display_of(image, full_size=not self._small_pictures)
            if self.heatmaps:
                pictures[view.name] = view.drawn_on(display)
            if self._write_dicom:
                captures[view.name] = view.drawn_on(display_of(image, full_size=True))
        if self.heatmaps:
            decision, task = self.settings.class_names[row["prediction"]], self.settings.task
            kind = "probability" if task.binary else "grade"
            score = f"{'score' if self.settings.starter_note else kind} {grade(row):.3f}"
            note = f"{decision[0].upper()}{decision[1:]}: {score}, {self.settings.threshold_text}. "
            note += row.get("note", "Research only")
            for name, picture in pictures.items():
                written.append(self.out / "heatmaps" / f"{breast_name(row)}_{name}.png")
                write_heatmap(written[-1], picture, note=note)
        if self._write_dicom:
            model: Item = {"name": "monai-mvfusion", "version": self._version}
            model |= self.settings.model_dump(include={"threshold", "class_names", "demo"})
            model["caution"] = self.settings.starter_note
            row = row | {"findings": findings_of(views)}
            try:
                written += self._write_dicom(self.out / "dicom", row, overlays=captures, model=model)
            except ImageError as error:
                logger.warning(f"No DICOM result for {error}")
        return written


def breast_name(item: Item) -> str:
    """A file name that is safe whatever the IDs hold, and that differs between visits."""
    visit = hashlib.sha256(ascii([item["patient"], item["study"]]).encode()).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9-]', '_', item['patient'])[:40].lstrip('-')}_{visit}_{item['laterality']}"
