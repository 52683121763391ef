"""Train, evaluate and predict from Python. Each runs the bundle's config of that name."""

import logging
from pathlib import Path
from typing import Any

from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.cohort.index import find_breasts
from monai_mvfusion.configs import configs_for
from monai_mvfusion.errors import InputError, check_choice, flag
from monai_mvfusion.files import StrPath
from monai_mvfusion.reports.preview import write_preview
from monai_mvfusion.training import distributed
from monai_mvfusion.validation import checked
from monai_mvfusion.workflows import launch
from monai_mvfusion.workflows.layout import mark_private
from monai_mvfusion.workflows.model import open_model
from monai_mvfusion.workflows.overrides import PATH_IDS
from monai_mvfusion.workflows.settings import Settings

logger = logging.getLogger(__name__)

PRESETS = {"default": ["train.json"], "paper": ["train.json", "paper.json"]}


def train(
    datalist: StrPath, out: StrPath, *, preset: str = "default", trust: bool = False, **ids: Any
) -> Settings | None:
    """Train into the run folder `out`, or carry on there. `ids` are train.json's, such as `epochs` or `start_from`.

    Returns the run's settings; under torchrun, in the first process.
    """
    out = Path(out).absolute()
    if ids.get("start_from"):
        with open_model(ids["start_from"], trust=trust) as parent:
            inherited = parent.settings.network.model_dump() | parent.settings.preprocessing.model_dump(
                exclude={"version"}
            )
        ids = inherited | ids
    distributed.join_group()
    names = preset_configs(preset) + ["multi_gpu_train.json"] * (distributed.world_size() > 1)
    ids = as_ids(ids) | {"datalist": Path(datalist), "bundle_root": out, "trust": trust}
    return launch.run(launch.parse(names, ids, configs=configs_for(out, trust=trust)), "training")


def evaluate(
    model: StrPath, datalist: StrPath | None = None, *, out: StrPath, trust: bool = False, **ids: Any
) -> dict[str, Any]:
    """Score a list's test section, or the run's own, into `out`, and return the metrics. `ids` are evaluate.json's."""
    with open_model(model, trust=trust) as opened:
        ids = as_ids(ids | {"datalist": datalist, "output_dir": out, "bundle_root": opened.folder.root})
        return launch.run(launch.parse(["evaluate.json"], ids, configs=opened.configs), "evaluation")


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
    with open_model(model, trust=trust) as opened:
        ids = as_ids(ids | {"output_dir": out, "bundle_root": opened.folder.root})
        parser = launch.parse(["inference.json"], ids, configs=opened.configs)
        if Path(source).is_dir():
            parser["breasts"] = distributed.from_leader(lambda: find_breasts(source, **index_options or {}))
        else:
            parser["datalist"] = Path(source)
        return launch.run(parser, "inference")


def preview(datalist: StrPath, out: StrPath, *, preset: str = "default", **ids: Any) -> list[Path]:
    """Draw contact sheets of what a training with the same `preset` and `ids` would see."""
    preprocessing = requested_settings(preset, ids | {"datalist": datalist}).preprocessing
    breasts = load_datalist(datalist, root=ids.get("dataset_dir"))
    mark_private(Path(out))
    sheets = write_preview(breasts, Path(out), image_size=preprocessing.image_size, crop=preprocessing.crop)
    logger.info(f"Wrote {len(sheets)} contact sheets in {out}")
    return sheets


def requested_settings(preset: str, ids: dict[str, Any]) -> Settings:
    """What a training would use. This checks the overrides before any work."""
    return launch.resolve(launch.parse(preset_configs(preset), as_ids(ids)), "requested")


def preset_configs(preset: str) -> list[str]:
    check_choice("--preset", preset, PRESETS)
    return PRESETS[preset]


def as_ids(ids: dict[str, Any]) -> dict[str, Any]:
    """Turn paths into `Path`s: a config would read `$`, `@`, `%` and `#` in their text as its own syntax."""
    kinds: dict[str, Any] = dict.fromkeys(PATH_IDS, Path | None)
    kinds["pretrained"] = bool | Path
    return {name: checked(kinds[name], value, name=name) if name in kinds else value for name, value in ids.items()}
