"""Run train.json into a run's folder."""

from pathlib import Path
from typing import Any

from monai_mvfusion.configs import configs_for
from monai_mvfusion.files import StrPath
from monai_mvfusion.runs.model import open_model
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.training import distributed
from monai_mvfusion.workflows import bundle
from monai_mvfusion.workflows.bundle import as_ids, preset_configs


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
    return bundle.run(bundle.parse(names, ids, configs=configs_for(out, trust=trust)), "training")
