"""Heatmaps and DICOM results of one scored breast."""

import hashlib
import logging
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from monai_mvfusion import __version__
from monai_mvfusion.cohort.datalist import VIEWS, Item
from monai_mvfusion.errors import ImageError
from monai_mvfusion.imaging import read_mammogram
from monai_mvfusion.imaging.placement import Placement
from monai_mvfusion.reports.overlays import draw_heatmap, write_heatmap
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.task import grade
from monai_mvfusion.workflows.runtime import FastNetwork

logger = logging.getLogger(__name__)


class Explainer:
    """Write PNGs into `out`/heatmaps, and a Structured Report with Secondary Captures into `out`/dicom."""

    def __init__(self, network: FastNetwork, settings: Settings, out: Path, *, heatmaps: bool, dicom: bool) -> None:
        self.network, self.settings, self.out, self.heatmaps = network, settings, out, heatmaps
        self._version = f"{__version__}+{network.weights_digest[:12]}"  # tells two trained models apart
        self._write_dicom = None
        if dicom:  # imported now, so that a missing extra stops the command before any work
            from monai_mvfusion.reports.dicom import write_dicom_results

            self._write_dicom = write_dicom_results

    def write(self, row: Item, loaded: Mapping) -> list[Path]:
        """`loaded` has the breast's `image` and `placement`, as `LoadViewPaird` gave them."""
        overlays, written = self._overlays(row, loaded), []
        if self.heatmaps:
            # Every map has a hot spot, so the picture must say how strong the evidence was.
            decision, task = self.settings.class_names[row["prediction"]], self.settings.task
            score = f"{'probability' if task.binary else 'grade'} {grade(row):.3f}"
            note = f"{decision[0].upper()}{decision[1:]}: {score}, {self.settings.threshold_text}. "
            note += row.get("note", "Research only")
            for view, overlay in overlays.items():
                written.append(self.out / "heatmaps" / f"{breast_name(row)}_{view}.png")
                write_heatmap(written[-1], overlay, note=note)
        if self._write_dicom:
            model = {"name": "monai-mvfusion", "version": self._version}
            model |= self.settings.model_dump(include={"threshold", "class_names", "demo"})
            try:
                written += self._write_dicom(self.out / "dicom", row, overlays=overlays, model=model)
            except ImageError as error:
                logger.warning(f"No DICOM result for {error}")
        return written

    def _overlays(self, row: Item, loaded: Mapping) -> dict[str, np.ndarray]:
        overlays = {}
        for view, heat in self.network.heatmaps(loaded["image"]).items():
            placement = Placement.from_numbers(loaded["placement"][VIEWS.index(view)])
            # Read again, since the full-size pixels of every waiting batch would fill the memory.
            overlays[view] = draw_heatmap(read_mammogram(row[view]), placement.restore(heat))
        return overlays


def breast_name(item: Item) -> str:
    """A file name that is safe whatever the IDs hold, and that differs between visits."""
    visit = hashlib.sha256(ascii([item["patient"], item["study"]]).encode()).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9-]', '_', item['patient'])[:40].lstrip('-')}_{visit}_{item['laterality']}"
