"""Real processes, really killed."""

import json
import random
import re
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch
from sklearn.metrics import roc_auc_score

from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.training import ClassFocalLoss
from monai_mvfusion.workflows import Predictor, Settings, init, predict
from tests.support import flags, probabilities, read_rows, same_weights

pytestmark = pytest.mark.slow

IDS = {"epochs": 4, "image_size": [64, 32], "precision": "fp32"}


def start(*words, **options):
    arguments = [sys.executable, "-u", *map(str, words)]
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def read_until(process, text):
    output = ""
    for line in process.stdout:
        output += line
        if text in line:
            return output
    pytest.fail(f"never printed {text!r}:\n{output}")


def finish(process):
    output = process.stdout.read()
    assert process.wait() == 0, output
    return output


def torchrun(*words, processes=2, nodes=1, node=0, port=None, **options):
    layout = {"nproc_per_node": processes, "nnodes": nodes, "node_rank": node}
    address = {"master_addr": "127.0.0.1", "master_port": port or free_port()}
    return start("-m", "torch.distributed.run", *flags(layout | address), "-m", *words, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def assert_same_run(first, second):
    for name in ("model.pt", "latest.pt"):
        assert same_weights(first / "models" / name, second / "models" / name)
    for name in ("models/settings.json", "logs/history.json"):
        assert (first / name).read_text() == (second / name).read_text()


def test_ten_kills_end_in_the_weights_of_an_unbroken_run(phantoms, tmp_path):
    def training(run):
        ids = flags({"epochs": 20, "image_size": [64, 32]})
        return start("-m", "monai_mvfusion", "train", phantoms / "list.json", "--out", tmp_path / run, *ids)

    whole = training("whole")
    read_until(whole, "Training on")
    began = time.monotonic()
    read_until(whole, "Epoch 20/20")
    epoch_seconds = (time.monotonic() - began) / 20
    finish(whole)

    rng, output = random.Random(0), ""
    for kill in range(10):
        process = training("broken")
        output += read_until(process, "Training on")
        if kill % 2:  # so that the run advances however the machine's load changes
            output += read_until(process, "/20: loss")
        time.sleep(rng.uniform(0, 1.1) * epoch_seconds)
        process.kill()
        output += process.stdout.read()
        assert process.wait() == -signal.SIGKILL
    output += finish(training("broken"))

    assert_same_run(tmp_path / "whole", tmp_path / "broken")
    epochs = [int(number) for number in re.findall(r"^Epoch (\d+)/20: loss", output, re.MULTILINE)]
    assert epochs == sorted(set(epochs)) and "Carrying on" in output
    assert not list((tmp_path / "broken").rglob(".partial-*"))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_gives_a_message_and_leaves_a_usable_model(phantoms, tmp_path, stop):
    words = "train", phantoms / "list.json", "--out", tmp_path, *flags(IDS | {"epochs": 50})
    # A job that a shell started in the background ignores SIGINT, and its children inherit that.
    process = start("-m", "monai_mvfusion", *words, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    read_until(process, "Epoch 1/50: loss")
    process.send_signal(stop)
    output = process.stdout.read()
    assert process.wait() != 0
    assert "the same command carries on" in output and "Traceback" not in output
    assert len(probabilities(predict(tmp_path, phantoms / "list.json", out=tmp_path / "out"))) == 60


def test_two_processes_and_two_nodes_train_resume_and_validate_as_one_would(phantoms, tmp_path):
    datalist = load_datalist(phantoms / "list.json")
    del datalist.sections["validation"][9 if len(datalist.items("validation")) > 9 else 7 :]
    datalist.save(tmp_path / "odd.json")
    bundle, broken = init(tmp_path / "bundle"), tmp_path / "broken"

    configs = '["configs/train.json","configs/multi_gpu_train.json"]'
    ids = flags(IDS | {"datalist": tmp_path / "odd.json"})
    finish(torchrun("monai.bundle", "run", "training", "--config_file", configs, *ids, cwd=bundle))

    settings = Settings.read(bundle / "models" / "settings.json")
    breasts, outcome = datalist.resolved("validation"), settings.outcome
    with Predictor(bundle, precision="fp32") as predictor:
        calibrated = torch.tensor([row["probability"] for row in predictor.score(breasts)], dtype=torch.float64)
    margins = (calibrated.logit() - outcome.calibration_intercept) / outcome.calibration_slope
    labels = torch.tensor([breast["label"] for breast in breasts])
    assert len(labels) % 2 == 1
    assert outcome.validation_auc == pytest.approx(roc_auc_score(labels, margins))
    loss = ClassFocalLoss()(torch.stack([0 * margins, margins], dim=1), labels).item()
    assert outcome.validation_loss == pytest.approx(loss, rel=1e-3)

    words = "monai_mvfusion", "train", tmp_path / "odd.json", "--out", broken, *flags(IDS)
    process = torchrun(*words)
    read_until(process, "Epoch 1/4: loss")
    process.terminate()
    process.communicate()
    assert len(json.loads((broken / "logs" / "history.json").read_text())) < 4
    port = free_port()
    nodes = [torchrun(*words, processes=1, nodes=2, node=node, port=port) for node in (0, 1)]
    assert "Carrying on after epoch" in "".join(map(finish, nodes))
    assert_same_run(bundle, broken)


def test_prediction_shards_over_processes(trained_run, phantoms, tmp_path):
    finish(
        torchrun(
            "monai_mvfusion",
            "predict",
            trained_run,
            phantoms / "images",
            "--out",
            tmp_path / "two",
            "--heatmaps",
            "--precision",
            "fp32",
        )
    )
    alone = probabilities(
        predict(trained_run, phantoms / "images", out=tmp_path / "one", precision="fp32", heatmaps=True)
    )
    sharded = probabilities(tmp_path / "two" / "predictions.csv")
    assert list(sharded) == list(alone) and sharded == pytest.approx(alone, abs=1e-5)
    one, two = (read_rows(tmp_path / name / "findings.csv") for name in ("one", "two"))
    assert [row["path"] for row in one] == [row["path"] for row in two]
    assert [float(row["score"]) for row in one] == pytest.approx([float(row["score"]) for row in two], abs=1e-4)
    assert len(list(tmp_path.glob("two/heatmaps/*"))) == sum(row["rank"] == "1" for row in two) == 120
