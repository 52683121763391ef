"""What the application writes: results.json, and the DICOM objects of each scored breast."""

import logging
from collections.abc import Sequence
from pathlib import Path

from monai_mvfusion import __version__
from monai_mvfusion.cohort.datalist import VIEWS, DataList, Item, describe
from monai_mvfusion.cohort.fallback import skipped_after
from monai_mvfusion.cohort.scan import under
from monai_mvfusion.files import require_empty, sha256, write_json
from monai_mvfusion.runs.model import cautions
from monai_mvfusion.runs.outputs import Outputs
from monai_mvfusion.task import SCORE_KEYS
from monai_mvfusion.workflows import Predictor

logger = logging.getLogger(__name__)

RESULTS = "results.json"


def write_results(out: Path, predictor: Predictor, breasts: DataList, scored: Sequence[Item]) -> None:
    """`scored` are the items of `breasts`, in order. The files appear together, and results.json last."""
    with Outputs("deploy", RESULTS).writing(out) as draft:
        require_empty(out)
        summary = _write_draft(draft, predictor, breasts, scored)
    logger.info(f"Wrote {out / RESULTS}: {summary}")


def _write_draft(out: Path, predictor: Predictor, breasts: DataList, scored: Sequence[Item]) -> str:
    rows = []
    for item, breast in zip(breasts.items(), scored, strict=True):
        probability = breast["probability"]
        files = [] if probability is None else predictor.explain(breast, out, heatmaps=False, dicom=True)
        rows.append(
            {key: item[key] for key in ("patient", "study", "laterality")}
            | {view: breast[view] and under(breasts.root, Path(breast[view])) for view in VIEWS}
            | {key: breast[key] for key in (*SCORE_KEYS, "status", "note", "findings") if key in breast}
            | {"dicom": [file.relative_to(out).as_posix() for file in files]}
        )
        if breast["status"] != "ok":
            logger.warning(f"{describe(item)}: {breast['status']}")

    settings = predictor.settings
    model = {"software": f"monai-mvfusion {__version__}", "weights_sha256": sha256(predictor.model.folder.weights)}
    model |= settings.model_dump(include={"class_names", "threshold", "demo"})
    notes = ["Research output, not for clinical use.", *cautions(settings)]
    skipped = skipped_after(breasts, scored)
    write_json(out / RESULTS, {"format": 1, "cautions": notes, "model": model, "breasts": rows, "skipped": skipped})
    done = sum(row["probability"] is not None for row in rows)
    counts = f"{done} of {len(rows)} breasts scored, {len(skipped)} files skipped."
    return " ".join([counts, *notes])
