"""Draw what the network will see."""

import logging
from pathlib import Path
from typing import Any

from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.files import StrPath
from monai_mvfusion.reports.preview import write_preview
from monai_mvfusion.runs.outputs import Outputs
from monai_mvfusion.workflows.bundle import requested_settings

logger = logging.getLogger(__name__)


def preview(datalist: StrPath, out: StrPath, *, preset: str = "default", **ids: Any) -> list[Path]:
    """Draw contact sheets of what a training with the same `preset` and `ids` would see."""
    preprocessing = requested_settings(preset, ids | {"datalist": datalist}).preprocessing
    breasts = load_datalist(datalist, root=ids.get("dataset_dir"))
    with Outputs("preview", "preview-[0-9][0-9][0-9][0-9]*.png").writing(out) as draft:
        sheets = write_preview(breasts, draft, image_size=preprocessing.image_size, crop=preprocessing.crop)
    logger.info(f"Wrote {len(sheets)} contact sheets in {out}")
    return [Path(out) / sheet.name for sheet in sheets]
