"""Run train.json into a run's folder."""

from pathlib import Path
from typing import Any

import torch

from monai_mvfusion.configs import configs_for, options_of
from monai_mvfusion.files import StrPath, read_json
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.model import model_settings
from monai_mvfusion.runs.resume import holds_real_model
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.training import distributed
from monai_mvfusion.validation import checked
from monai_mvfusion.workflows import bundle
from monai_mvfusion.workflows.bundle import as_ids, preset_configs


def train(
    datalist: StrPath, out: StrPath, *, preset: str = "default", trust: bool = False, **ids: Any
) -> Settings | None:
    """Train into the run folder `out`, or carry on there. `ids` are train.json's, such as `epochs` or `start_from`.

    Returns the run's settings; under torchrun, in the first process.
    """
    return train_like(Path(out), datalist, out, preset=preset, trust=trust, **ids)


def train_like(
    begun: Path, datalist: StrPath, out: StrPath, *, preset: str, trust: bool = False, **ids: Any
) -> Settings | None:
    """`train`, with the configs of the run in `begun` if there is one: an upgrade changes no training under way."""
    distributed.join_group()
    names = preset_configs(preset) + (["multi_gpu_train.json"] if distributed.world_size() > 1 else [])
    out, own = Path(out).absolute(), begun.absolute() / "configs"
    configs = configs_for(own.parent, trust=trust)
    overwrite = checked(bool, ids.get("overwrite", False), name="overwrite")
    if not overwrite and holds_real_model(RunFolder(begun)) and all((own / name).is_file() for name in names):
        configs = own
    if ids.get("start_from"):
        parent = model_settings(ids["start_from"], trust=trust)
        inherited = parent.network.model_dump(exclude={"num_classes"}) | parent.preprocessing.model_dump()
        options = options_of(read_json(configs / "train.json"))
        ids = {name: value for name, value in inherited.items() if name in options} | ids
    ids = as_ids(ids) | {"datalist": Path(datalist), "bundle_root": out, "trust": trust}
    with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_available() else []):
        return bundle.run(bundle.parse(names, ids, configs=configs), "training")
