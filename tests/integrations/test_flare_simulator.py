"""Two sites in NVFlare's simulator, with a filter on the server that records all that arrives."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import torch

from monai_mvfusion import workflows
from monai_mvfusion.cli import main
from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.cohort.index import build_datalist
from monai_mvfusion.cohort.phantoms import write_phantoms
from monai_mvfusion.errors import InputError
from monai_mvfusion.files import read_json, write_json, write_text
from monai_mvfusion.integrations.flare import federate, simulation, write_job
from monai_mvfusion.integrations.flare.site import SITE_FILE
from tests import pages

pytestmark = pytest.mark.integration

SMALL = {"image_size": [128, 64]}
ROUNDS = 8
RECORDER = """
import pathlib, pickle, time
from nvflare.apis.filter import Filter

class Recorder(Filter):
    def __init__(self, folder):
        super().__init__()
        self.folder = pathlib.Path(folder)

    def process(self, shareable, fl_ctx):
        content = shareable.get("DXO", {})
        shapes = {name: (array.shape, str(array.dtype)) for name, array in content.get("data", {}).items()}
        rest = dict(shareable, DXO=dict(content, data=None), peer=fl_ctx.get_peer_context().get_all_public_props())
        record = {"shapes": shapes, "facts": content.get("meta", {}).get("facts"), "text": repr(rest)}
        (self.folder / str(time.time_ns())).write_bytes(pickle.dumps(record))
        return shareable
"""


@pytest.fixture(scope="module")
def lists(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hôpitaux fédérés")
    for seed, name in enumerate(("north", "south", "unseen")):
        labels = write_phantoms(folder / name, patients=40, seed=seed)
        build_datalist(folder / name / "images", labels=labels).save(folder / f"{name}.json")
    return [folder / f"{name}.json" for name in ("north", "south", "unseen")]


def add_recorder(job, folder):
    write_text(job / "app_server" / "custom" / "recorder.py", RECORDER)
    config = job / "app_server" / "config" / "config_fed_server.json"
    recorder = {"path": "recorder.Recorder", "args": {"folder": str(folder)}}
    tasks = ["prepare", "train", "validate", "finish"]
    write_json(config, read_json(config) | {"task_result_filters": [{"tasks": tasks, "filters": [recorder]}]})
    return job


def records(folder):
    return [pickle.loads(file.read_bytes()) for file in sorted(folder.iterdir())]


@contextlib.contextmanager
def addresses_in_use():
    import psutil

    found, done = set(), threading.Event()

    def watch():
        before = set()
        while not done.wait(1):
            now = set()
            for child in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    now.update(end for link in child.net_connections() for end in (link.laddr, link.raddr) if end)
            # To find a free port, NVFlare binds one on all interfaces and closes it at once.
            found.update(now & before)
            before = now

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield found
    finally:
        done.set()
        watcher.join()


@pytest.fixture(scope="module")
def federated(lists, tmp_path_factory):
    run, received = tmp_path_factory.mktemp("le modèle"), tmp_path_factory.mktemp("received")
    with pytest.MonkeyPatch.context() as patch, addresses_in_use() as addresses:
        patch.setattr(simulation, "write_job", lambda *args, **ids: add_recorder(write_job(*args, **ids), received))
        federate(lists[:2], run, rounds=ROUNDS, **SMALL)
    return run, records(received), addresses


def test_two_sites_reach_auc_90_on_unseen_phantoms(federated, lists, tmp_path):
    metrics = workflows.evaluate(federated[0], lists[2], out=tmp_path, section="all")
    print(f"AUC {metrics['auc']['value']:.3f}, macro F1 {metrics['macro_f1']['value']:.3f}")
    assert (metrics["counts"]["breasts"], metrics["demo"]) == (80, True)
    assert metrics["auc"]["value"] >= 0.9


def test_only_weights_and_counts_reach_the_server(federated, lists):
    run, received, _ = federated
    weights = {name: value for name, value in torch.load(run / "models/model.pt").items() if value.is_floating_point()}
    expected = {
        f"{part}.{name}": (tuple(value.shape), "float32")
        for part in ("network", "average")
        for name, value in weights.items()
        if not name.startswith("coarse.")  # which is frozen
    }
    assert len(received) == 2 * (2 + 2 * ROUNDS)
    assert [record["shapes"] for record in received if record["shapes"]] == [expected] * 2 * ROUNDS
    facts = [(name, np.asarray(value)) for record in received for name, value in record["facts"].items()]
    kinds = {(name, value.shape, value.dtype.kind) for name, value in facts}
    assert kinds == {("training", (), "i"), ("phantoms", (), "i"), ("counts", (2, 300), "i")}

    text = "".join(record["text"] for record in received)
    items = [item for path in lists[:2] for item in load_datalist(path).resolved()]
    private = {value for item in items for value in (item["patient"], item["study"], *item["digests"].values())}
    assert "site-1" in text
    assert [value for value in (*private, ".dcm", "north", "pitaux") if value in text] == []


def test_the_simulator_talks_on_loopback_only(federated):
    assert {address.ip for address in federated[2]} - {"::1"} == {"127.0.0.1"}


def test_the_run_predicts_exports_and_calibrates(federated, lists, tmp_path):
    run, zipped = str(federated[0]), str(tmp_path / "model.zip")
    main(["export", run, "--out", zipped])
    main(["verify", zipped])
    main(["predict", zipped, str(lists[2]), "--out", str(tmp_path / "scores")])
    main(["calibrate", run, str(lists[2]), "--sensitivity", "0.9", "--out", str(tmp_path / "local")])
    assert len((tmp_path / "scores" / "predictions.csv").read_text(encoding="utf-8").splitlines()) == 81
    assert read_json(tmp_path / "local" / "models" / "settings.json")["recipe"]["sensitivity"] == 0.9


def test_a_failing_site_names_its_files_to_no_one_else(lists, tmp_path_factory):
    folder, received = tmp_path_factory.mktemp("failing"), tmp_path_factory.mktemp("received")
    job, workspace = add_recorder(write_job(["north"], folder / "job", **SMALL), received), folder / "workspace"
    write_json(workspace / SITE_FILE, {"north": {"datalist": str(lists[0]), "dataset_dir": str(folder)}})
    with pytest.raises(InputError, match=r"(?s)files of the data list are missing.*PHANTOM"):
        simulation.simulate(job, workspace, {"north": lists[0]})
    (record,) = records(received)
    assert "EXECUTION_EXCEPTION" in record["text"]
    assert "PHANTOM" not in record["text"]
    # A deployed site streams NVFlare's own logs to the server.
    assert list((workspace / "north").glob("error_log.txt"))
    files = [file for file in workspace.rglob("*") if file.is_file() and b"PHANTOM" in file.read_bytes()]
    assert files == [workspace / "north" / "mvfusion.log"]


def test_a_stopped_federation_leaves_no_process_and_no_model(lists, tmp_path):
    import psutil

    command = [sys.executable, "-m", "monai_mvfusion", "federate", *map(os.fspath, lists[:2]), "--out", str(tmp_path)]
    with subprocess.Popen([*command, "--image-size", "128,64"], stderr=subprocess.PIPE, text=True) as process:
        members = []
        while process.poll() is None and len(members) < 5:  # the simulator's three processes, and two sites
            time.sleep(0.2)
            members = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM)
        assert "The federation was stopped" in process.stderr.read()
    _, left = psutil.wait_procs(members, timeout=5)
    assert [member for member in left if member.status() != psutil.STATUS_ZOMBIE] == []
    assert not (tmp_path / "models").exists()


@pytest.mark.skipif(not pages.AS_WRITTEN, reason="minutes more for what `federated` has shown")
def test_the_manuals_page(tmp_path):
    pages.run_commands(tmp_path, "docs/federated.md")
    assert read_json(tmp_path / "evaluation" / "metrics.json")["auc"]["value"] >= 0.9
    assert (tmp_path / "model.zip").exists()
