"""Draw what the network will see."""

import logging
from pathlib import Path
from typing import Any

from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.files import StrPath
from monai_mvfusion.reports.preview import write_preview
from monai_mvfusion.runs.folder import mark_private
from monai_mvfusion.workflows.bundle import requested_settings

logger = logging.getLogger(__name__)


def preview(datalist: StrPath, out: StrPath, *, preset: str = "default", **ids: Any) -> list[Path]:
    """Draw contact sheets of what a training with the same `preset` and `ids` would see."""
    preprocessing = requested_settings(preset, ids | {"datalist": datalist}).preprocessing
    breasts = load_datalist(datalist, root=ids.get("dataset_dir"))
    mark_private(Path(out))
    sheets = write_preview(breasts, Path(out), image_size=preprocessing.image_size, crop=preprocessing.crop)
    logger.info(f"Wrote {len(sheets)} contact sheets in {out}")
    return sheets
