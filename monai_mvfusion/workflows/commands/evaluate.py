"""Run evaluate.json on a trained model."""

from typing import Any

from monai_mvfusion.files import StrPath
from monai_mvfusion.runs.model import open_model
from monai_mvfusion.workflows import bundle
from monai_mvfusion.workflows.bundle import as_ids


def evaluate(
    model: StrPath, datalist: StrPath | None = None, *, out: StrPath, trust: bool = False, **ids: Any
) -> dict[str, Any]:
    """Score a list's test section, or the run's own, into `out`, and return the metrics. `ids` are evaluate.json's."""
    with open_model(model, trust=trust) as opened:
        ids = as_ids(ids | {"datalist": datalist, "output_dir": out, "bundle_root": opened.folder.root})
        return bundle.run(bundle.parse(["evaluate.json"], ids, configs=opened.configs), "evaluation")
