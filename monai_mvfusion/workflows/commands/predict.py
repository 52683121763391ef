"""Run inference.json on a folder or a data list."""

from pathlib import Path
from typing import Any

from monai_mvfusion.cohort.index import find_breasts
from monai_mvfusion.errors import InputError, flag
from monai_mvfusion.files import StrPath
from monai_mvfusion.runs.model import open_model
from monai_mvfusion.training import distributed
from monai_mvfusion.workflows import bundle
from monai_mvfusion.workflows.bundle import as_ids
from monai_mvfusion.workflows.prediction import PREDICTION


def predict(
    model: StrPath,
    source: StrPath,
    *,
    out: StrPath,
    trust: bool = False,
    index_options: dict[str, Any] | None = None,
    **ids: Any,
) -> Path:
    """Score a folder or a data list into `out`, and return the path of predictions.csv. `ids` are inference.json's.

    Args:
        index_options: for a folder, the keywords of `find_breasts`, such as `labels`.
    """
    if not Path(source).exists():
        raise InputError(f"{source}: no such folder or data list.")
    if index_options and not Path(source).is_dir():
        raise InputError(f"{flag(next(iter(index_options)))} applies to a folder of images, not to {source}.")
    distributed.join_group()
    distributed.from_leader(lambda: PREDICTION.check(out))
    with open_model(model, trust=trust) as opened:
        ids = as_ids(ids | {"output_dir": out, "bundle_root": opened.folder.root})
        parser = bundle.parse(["inference.json"], ids, configs=opened.configs)
        if Path(source).is_dir():
            options = dict(index_options or {})
            if "labels" in options:
                options.setdefault("classes", opened.settings.class_names)
            parser["breasts"] = distributed.from_leader(lambda: find_breasts(source, **options))
        else:
            parser["datalist"] = Path(source)
        return bundle.run(parser, "inference")
