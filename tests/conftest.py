import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")

# Two test workers share two cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MVFUSION_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """The folder of a cache that begins empty."""
    monkeypatch.setenv("MVFUSION_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def encoded(monkeypatch):
    """For each time that a frozen backbone computed features to train on, the number of views."""
    from monai_mvfusion.inference import features

    counts, summarise = [], features.summarise
    monkeypatch.setattr(features, "summarise", lambda maps: counts.append(len(maps)) or summarise(maps))
    return counts


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("MVFUSION_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"the public sample data is not in {folder}; set MVFUSION_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """The folder of a small archive, with `images`, `labels.csv` and `list.json`, which passes for real data."""
    from monai_mvfusion.cohort.index import build_datalist
    from monai_mvfusion.cohort.phantoms import write_phantoms

    folder = tmp_path_factory.mktemp("phantom studies é")
    datalist = build_datalist(folder / "images", labels=write_phantoms(folder, patients=30), split="50:15:35")
    datalist.demo = False
    datalist.save(folder / "list.json")
    return folder


@pytest.fixture(scope="session")
def trained_run(phantoms, tmp_path_factory):
    """A run that has learned the lesion. Tests that change it take `run_copy`."""
    from monai_mvfusion.workflows import train
    from tests.support import TRAINED

    run = tmp_path_factory.mktemp("trained") / "run #1 $é"
    train(phantoms / "list.json", run, **TRAINED)
    (run / "models" / "latest.pt").unlink()
    return run


@pytest.fixture(scope="session")
def graded(phantoms, tmp_path_factory):
    """A folder with a `list.json` of three classes, whose old label is now a column, and a `run` trained on it."""
    from monai_mvfusion.cohort.datalist import load_datalist
    from monai_mvfusion.task import Task
    from monai_mvfusion.workflows import train
    from tests.support import TINY

    folder, datalist = tmp_path_factory.mktemp("graded"), load_datalist(phantoms / "list.json")
    for place, item in enumerate(datalist.items()):
        item["extra"]["label"], item["label"] = str(item["label"]), 2 if item["label"] else place // 2 % 2
    datalist.task = Task.parse("low,middle,high")
    datalist.save(folder / "list.json")
    train(folder / "list.json", folder / "run", **TINY | {"epochs": 1})
    return folder


@pytest.fixture
def run_copy(trained_run, tmp_path):
    return Path(shutil.copytree(trained_run, tmp_path / "run"))
