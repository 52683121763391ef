"""Everything of a federation but NVFlare itself: the server and the sites talk by plain calls."""

import contextlib
import io
import json
import logging
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, roc_auc_score

from monai_mvfusion import workflows
from monai_mvfusion.cli import parse
from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.cohort.index import build_datalist
from monai_mvfusion.cohort.phantoms import write_phantoms
from monai_mvfusion.errors import InputError
from monai_mvfusion.evaluation.calibration import fit_calibration
from monai_mvfusion.files import read_json, write_json, write_text
from monai_mvfusion.integrations.flare import federate, simulation, site, write_job
from monai_mvfusion.integrations.flare.histogram import MarginCounts
from monai_mvfusion.integrations.flare.protocol import Message
from monai_mvfusion.integrations.flare.server import Federation, weighted_mean
from monai_mvfusion.integrations.flare.site import SITE_FILE, SITE_LOG, SITE_RUNS, Site
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.training import ClassFocalLoss
from tests.evaluation.cases import as_logits
from tests.networks.families import pretrained_ids

TINY = {"backbone": "test_resnet", "image_size": [64, 32], "pretrained": False}


@pytest.fixture(scope="module")
def lists(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hôpitaux fédérés")
    for seed, (name, patients) in enumerate({"north": 8, "south": 12}.items()):
        labels = write_phantoms(folder / name, patients=patients, seed=seed, shape=(96, 64))
        build_datalist(folder / name / "images", labels=labels).save(folder / f"{name}.json")
    return [folder / "north.json", folder / "south.json"]


def run_by_calls(job, workspace, names, sent=None):
    sites = {name: Site(name, workspace, job_id=name) for name in names}

    def broadcast(targets, task, message):
        replies = {name: reply for name in targets if (reply := sites[name].answer(task, message))}
        if sent is not None:
            sent.append((task, message, replies))
        return replies

    Federation(job / "app_server" / "config", workspace / "server", broadcast).run()
    return RunFolder(workspace / "server")


def one_site_job(folder, datalist, **options):
    write_json(folder / SITE_FILE, {"north": {"datalist": str(datalist)}})
    return write_job(["north"], folder / "job", **TINY | options)


@pytest.fixture(scope="module")
def federated(lists, tmp_path_factory):
    """A run that replaced an earlier one, the workspace that made it, and every message."""
    folder, sent = tmp_path_factory.mktemp("federated"), []
    for name in ("models/model.pt", "models/latest.pt", "models/model.int8.onnx", "notes.txt"):
        write_text(folder / "run" / name, "earlier")

    def simulate(job, workspace, names):
        return run_by_calls(job, shutil.copytree(workspace, folder / "workspace"), names, sent)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(simulation, "find_spec", bool)
        patch.setattr(simulation, "simulate", simulate)
        federate(lists, folder / "run", rounds=2, overwrite=True, device="cpu", **TINY)
    return RunFolder(folder / "run"), folder / "workspace", sent


@pytest.fixture
def installed(monkeypatch):
    monkeypatch.setattr(simulation, "find_spec", bool)


@pytest.fixture
def site_log(tmp_path, monkeypatch):
    for name in site._LOGGERS_THAT_NAME_FILES:
        for attribute in ("handlers", "propagate", "level"):
            monkeypatch.setattr(logging.getLogger(name), attribute, getattr(logging.getLogger(name), attribute))
    Site("north", tmp_path, job_id="").keep_logs_here()
    with contextlib.closing(logging.getLogger("monai_mvfusion").handlers[0]):
        yield tmp_path / SITE_LOG


def test_one_site_in_uneven_rounds_is_ordinary_training_bit_for_bit(lists, tmp_path):
    sent = []
    run = run_by_calls(one_site_job(tmp_path, lists[0], rounds=2, epochs=3), tmp_path, ["north"], sent)
    workflows.train(lists[0], tmp_path / "alone", epochs=3, **TINY)
    alone = torch.load(RunFolder(tmp_path / "alone").latest)
    last = [replies for task, _, replies in sent if task == "train"][-1]["north"].weights
    parts = [(part, name, value) for part in ("network", "average") for name, value in alone[part].items()]
    assert last.keys() == {f"{part}.{name}" for part, name, value in parts if value.is_floating_point()}
    for key, array in last.items():
        part, name = key.split(".", 1)
        np.testing.assert_array_equal(array, alone[part][name], err_msg=key)
    assert [row["epoch"] for row in read_json(run.history)] == [1, 3]


@pytest.mark.parametrize(("preset", "frozen_rounds"), [("default", 2), ("finetune", 1)])
def test_a_frozen_backbone_is_sent_by_no_site_and_stays_as_it_was(preset, frozen_rounds, lists, tmp_path):
    ids, sent = pretrained_ids("test_vit2", tmp_path) | {"preset": preset, "epochs": 2}, []
    run = run_by_calls(one_site_job(tmp_path, lists[0], rounds=2, **ids), tmp_path, ["north"], sent)
    replies = [replies["north"].weights for task, _, replies in sent if task == "train"]
    assert [any(".coarse." in name for name in reply) for reply in replies] == [False, frozen_rounds == 1]

    workflows.train(lists[0], tmp_path / "alone", **ids)
    alone = RunFolder(tmp_path / "alone")
    latest, kept, federated = map(torch.load, (alone.latest, alone.weights, run.weights))
    for key, array in replies[-1].items():
        part, name = key.split(".", 1)
        np.testing.assert_array_equal(array, latest[part][name], err_msg=key)
    if frozen_rounds == 2:
        assert all(torch.equal(kept[name], federated[name]) for name in kept if name.startswith("coarse."))


def test_the_next_round_starts_from_the_mean_by_training_breasts(federated, lists):
    (_, _, first), (_, second, _) = [step for step in federated[2] if step[0] == "train"]
    sizes = [len(load_datalist(path).sections["training"]) for path in lists]
    weights = [reply.weights["network.classifier.weight"] for reply in first.values()]
    assert sizes[0] != sizes[1]
    assert not np.array_equal(*weights)
    np.testing.assert_allclose(second.weights["classifier.weight"], np.average(weights, 0, sizes), atol=1e-7)


def test_the_mean_keeps_float32_and_single_values():
    mean = weighted_mean(
        [{"a.p": np.array(value, np.float32), "b.p": np.ones(2)} for value in (1, 5)], [3, 1], prefix="a."
    )
    assert mean == {"p": 2}
    assert (type(mean["p"]), mean["p"].dtype) == (np.ndarray, np.float32)


def test_sites_say_nothing_but_weights_and_whole_numbers(federated):
    facts = [reply.facts for _, _, replies in federated[2] for reply in replies.values()]
    assert {name for fact in facts for name in fact} == {"training", "phantoms", "counts"}
    assert {np.asarray(value).dtype.kind for fact in facts for value in fact.values()} == {"i"}


def test_the_result_is_a_finished_demonstration_run_from_the_best_round(federated):
    run = federated[0]
    settings, history = Settings.read(run.settings), read_json(run.history)
    best = sorted(history, key=lambda row: (-row["val_auc"], row["val_loss"]))[0]
    assert (settings.demo, settings.outcome.finished, settings.recipe.first_weights) == (True, True, "random")
    assert (settings.outcome.best_epoch, settings.outcome.validation_auc) == (best["epoch"], best["val_auc"])
    validated = [message for task, message, _ in federated[2] if task == "validate"][best["round"] - 1]
    np.testing.assert_allclose(
        torch.load(run.weights)["classifier.weight"],
        validated.weights["classifier.weight"] * settings.outcome.calibration_slope,
        rtol=1e-6,
    )
    assert sorted(file.name for file in run.weights.parent.iterdir()) == ["model.pt", "settings.json"]
    assert (run.root / "notes.txt").read_text() == "earlier"


def test_evaluate_leaves_out_the_patients_known_where_the_run_is(federated, lists, tmp_path):
    run, workspace, _ = federated
    at_north = RunFolder(workspace / SITE_RUNS / "site-1")
    assert at_north.settings.read_text() == run.settings.read_text()
    torch.testing.assert_close(torch.load(at_north.weights), torch.load(run.weights), rtol=0, atol=0)
    for folder, datalist, complete in ((run, lists[1], True), (at_north, lists[0], False)):
        sections = load_datalist(datalist).sections
        metrics = workflows.evaluate(folder.root, datalist, out=tmp_path / str(complete), section="all")
        assert metrics["counts"]["breasts"] == len(sections["test"])
        assert metrics["left_out"]["breasts"] == len(sections["training"] + sections["validation"])
        assert metrics["left_out"]["checked"] is complete


def test_the_cause_of_a_failure_stays_at_the_site(lists, tmp_path, site_log, monkeypatch):
    host_log = io.StringIO()
    monkeypatch.setattr(logging.getLogger(), "handlers", [logging.StreamHandler(host_log)])
    job = one_site_job(tmp_path, lists[0])
    write_json(tmp_path / SITE_FILE, {"north": {"datalist": str(lists[0]), "dataset_dir": "."}})
    with pytest.raises(InputError, match="north could not prepare") as failure:
        run_by_calls(job, tmp_path, ["north"])
    assert "PHANTOM" not in str(failure.value) + host_log.getvalue()
    assert str(tmp_path / "local" / "PHANTOM-0-") in site_log.read_text()


def test_a_site_explains_what_it_refuses(lists, tmp_path, site_log):
    plan = read_json(one_site_job(tmp_path, lists[0]) / "app_server" / "config" / "plan.json")

    def prepare(host):
        return host.answer("prepare", Message(facts={"plan": json.dumps(plan)}))

    assert prepare(Site("nort", tmp_path, job_id="a")) is None
    assert "no entry for the site 'nort'. Did you mean 'north'?" in site_log.read_text()

    aborted = Site("north", tmp_path, job_id="b", aborted=lambda: True)
    assert prepare(aborted).facts["phantoms"] == 1
    weights = {name: value.numpy() for name, value in aborted.trainer.network.state_dict().items()}
    assert aborted.answer("train", Message(weights, {"round_number": 1})) is None
    assert aborted.trainer.state.iteration == 1

    plan["settings"]["versions"]["monai-mvfusion"] = "99.0"
    assert prepare(Site("north", tmp_path, job_id="c")) is None
    assert "The job is for monai-mvfusion 99.0" in site_log.read_text()


def test_the_job_has_the_defaults_for_real_images_and_no_path_or_code(tmp_path):
    job = write_job(["north", "south"], tmp_path / "job", pretrained=False)
    plan = read_json(job / "app_server" / "config" / "plan.json")
    assert plan["rounds"] == plan["settings"]["recipe"]["epochs"]
    assert plan["settings"]["preprocessing"]["image_size"] == [672, 336]
    assert {file.suffix for file in job.rglob("*.*")} == {".json", ".pt"}
    assert not any(tmp_path.name in file.read_text() for file in job.rglob("*.json"))


@pytest.mark.parametrize(
    ("sites", "options", "complaint"),
    [
        (["a", "b"], {"rounds": 0}, "--rounds cannot be 0"),
        (["a", "b"], {"rounds": 5, "epochs": 2}, "more than --epochs 2"),
        (["a", "b"], {"epoch": 2}, "Did you mean '--epochs'"),
        (["a", "b"], {"start_from": "run"}, "--start-from cannot be set"),
        (["a", "b"], {"batch_size": 1, "fusion_point": "post"}, "batch norm"),
        (["a", "a"], {}, "name of its own"),
        (["a", "server"], {}, "name of its own"),
        (["north.json"], {}, "sites cannot be 'north.json'"),
    ],
)
def test_a_mistaken_job_is_not_written(tmp_path, sites, options, complaint):
    with pytest.raises(InputError, match=complaint):
        write_job(sites, tmp_path / "job", **TINY | options)
    assert not (tmp_path / "job").exists()


def test_a_missing_extra_names_its_command(lists, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "nvflare", None)
    with pytest.raises(InputError, match=r'pip install "nvflare[^ ]*"$'):
        federate(lists, tmp_path)


def test_lists_that_cannot_federate_are_refused_before_any_work(lists, tmp_path, installed):
    north, south = map(load_datalist, lists)
    swapped = {"training": north.sections["validation"], "validation": north.sections["training"]}
    cases = {
        "validation breasts of .* trains on": replace(north, sections=north.sections | swapped),
        "cannot be federated with real images": replace(south, demo=False),
        "other.json: The validation section": replace(south, sections=south.sections | {"validation": []}),
    }
    for complaint, other in cases.items():
        other.save(tmp_path / "other.json")
        with pytest.raises(InputError, match=complaint):
            federate([lists[0], tmp_path / "other.json"], tmp_path / "run", **TINY)
    with pytest.raises(InputError, match="two or more"):
        federate(lists[:1], tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_output_folder_is_protected(federated, lists, tmp_path, installed):
    run, demo = RunFolder(tmp_path), Settings.read(federated[0].settings)
    write_text(run.weights, "precious")
    for settings in ("damaged", demo.changed(demo=False).model_dump_json()):
        write_text(run.settings, settings)
        with pytest.raises(InputError, match=r"real model.*--overwrite"):
            federate(lists, tmp_path, **TINY)
    write_text(run.settings, demo.model_dump_json())
    with FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="Another process"):
        federate(lists, tmp_path, **TINY)
    with pytest.raises(InputError, match="run that would be replaced"):
        federate([run.datalist, lists[1]], tmp_path, overwrite=True)
    write_text(tmp_path / "configs" / "train.json", "{}")
    with pytest.raises(InputError, match="edited configs"):
        federate(lists, tmp_path, overwrite=True)
    assert run.weights.read_text() == "precious"


def test_a_failed_simulation_shows_the_sites_cause_or_else_its_own_output(tmp_path, monkeypatch):
    start, script = subprocess.Popen, "print('no port is free'); raise SystemExit(2)"
    monkeypatch.setattr(subprocess, "Popen", lambda _, **options: start([sys.executable, "-c", script], **options))
    workspace, names = tmp_path / "workspace", {"site-1": "north.json"}
    with pytest.raises(InputError, match="no port is free"):
        simulation.simulate(tmp_path, workspace, names)
    write_text(workspace / "site-1" / SITE_LOG, "12:00 Round 1/2\n12:01 Stopped: 2 files are missing\n")
    with pytest.raises(InputError, match=r"^The site with north\.json stopped: 2 files are missing$"):
        simulation.simulate(tmp_path, workspace, names)


def test_the_commands_take_several_sites_and_config_ids():
    _, options = parse(["federate", "a.json", "b.json", "--out", "run", "--rounds", "3", "--image_size", "128,64"])
    assert options == {"datalists": ["a.json", "b.json"], "out": "run", "rounds": 3, "image_size": (128, 64)}
    assert parse(["federate-job", "a", "b", "--out", "job"])[1] == {"sites": ["a", "b"], "out": "job"}


def test_summed_counts_give_nearly_what_the_pooled_scores_would():
    rng = np.random.default_rng(0)
    labels = (rng.random(2000) < 0.2).astype(int)
    margins = rng.normal(labels - 0.5, 0.7)
    parts = [MarginCounts.of(margins[part], labels[part]).counts for part in (slice(300), slice(300, None))]
    counts, exact = MarginCounts(sum(parts)), fit_calibration(as_logits(margins), labels)
    metrics, right = counts.metrics(ClassFocalLoss()), 1 / (1 + np.exp(-margins * (2 * labels - 1)))
    assert metrics["val_auc"] == pytest.approx(roc_auc_score(labels, margins), abs=0.002)
    assert metrics["val_macro_f1"] == f1_score(labels, margins > 0, average="macro")
    assert metrics["val_loss"] == pytest.approx(np.mean(-((1 - right) ** 2) * np.log(right)), rel=0.01)
    logits = as_logits(margins)
    np.testing.assert_allclose(counts.fit().calibration.probabilities(logits), exact.probabilities(logits), atol=0.01)


MARGINS = st.lists(st.floats(-3, 3) | st.floats(-40, 40), min_size=1, max_size=20)


@given(MARGINS, MARGINS, st.floats(0.05, 1))
def test_the_threshold_from_counts_gives_the_breasts_the_asked_sensitivity(benign, suspicious, sensitivity):
    suspicious = np.maximum(suspicious, -15)  # the lowest bin has no lower edge
    counts = MarginCounts.of([*benign, *suspicious], [0] * len(benign) + [1] * len(suspicious))
    fit = counts.fit(sensitivity=sensitivity)
    assert (
        np.mean(fit.calibration.probabilities(as_logits(suspicious))[:, 1] >= fit.thresholds[0] - 1e-12) >= sensitivity
    )
