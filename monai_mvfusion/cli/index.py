"""`mvfusion index`, which needs no model, and so does not wait for PyTorch to load."""

import logging
import shlex
from pathlib import Path
from typing import Any

from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.cohort.growth import check_nothing_is_lost, combined, sections_by_patient, seed_and_shares
from monai_mvfusion.cohort.index import build_datalist, summarise
from monai_mvfusion.cohort.sections import parse_shares
from monai_mvfusion.errors import InputError
from monai_mvfusion.files import read_json
from monai_mvfusion.runs.advice import warn_of_small_sections

logger = logging.getLogger(__name__)


def index(folder: str, out: str, *, extend: str | None = None, overwrite: bool = False, **options: Any) -> None:
    """Everyone in `extend`, and without `overwrite` everyone in the list at `out`, keeps their section."""
    if Path(out).suffix.lower() != ".json":
        raise InputError(f"--out must name a .json file, not {out}.")
    if Path(out).exists() and not (isinstance(old := read_json(out), dict) and {"format", "training"} <= old.keys()):
        raise InputError(f"{out} exists and is not a data list. Name another file.")
    replaced = load_datalist(out) if Path(out).exists() and not overwrite else None
    earlier = load_datalist(extend) if extend else None
    if earlier and overwrite:  # Then another seed or other shares may serve the newcomers.
        shares = parse_shares(options.pop("split")) if "split" in options else None
        seed, shares = seed_and_shares(earlier, options.pop("seed", None), shares)
        earlier.split |= {"seed": seed, "shares": shares}
    earlier = combined(earlier, replaced) if earlier and replaced else earlier or replaced
    datalist = build_datalist(folder, extend=earlier, **options)
    if replaced:
        check_nothing_is_lost(replaced, datalist)
    datalist.save(out)
    logger.info(summarise(datalist))
    if earlier and sections_by_patient(earlier):
        logger.info(f"Patients who have a section in {extend or out} keep it.")
    warn_of_small_sections(datalist)
    logger.info(f"Wrote {out}")
    listed = shlex.quote(out)
    use = f"train {listed} --out run" if datalist.items("training") else f"predict MODEL {listed} --out predictions"
    print(f"Next: mvfusion preview {listed} --out preview, then mvfusion {use}")
