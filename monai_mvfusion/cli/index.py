"""`mvfusion index`, which needs no model, and so does not wait for PyTorch to load."""

import logging
import shlex
from pathlib import Path
from typing import Any

from monai_mvfusion.cohort.index import build_datalist, summarise
from monai_mvfusion.errors import InputError
from monai_mvfusion.files import read_json

logger = logging.getLogger(__name__)


def index(folder: str, out: str, **options: Any) -> None:
    if Path(out).suffix.lower() != ".json":
        raise InputError(f"--out must name a .json file, not {out}.")
    if Path(out).exists() and not (isinstance(old := read_json(out), dict) and {"format", "training"} <= old.keys()):
        raise InputError(f"{out} exists and is not a data list. Name another file.")
    datalist = build_datalist(folder, **options)
    datalist.save(out)
    logger.info(f"{summarise(datalist)}\nWrote {out}")
    listed = shlex.quote(out)
    use = f"train {listed} --out run" if datalist.items("training") else f"predict MODEL {listed} --out predictions"
    print(f"Next: mvfusion preview {listed} --out preview, then mvfusion {use}")
