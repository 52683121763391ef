"""The starter's plumbing, with a tiny one that is packed here, and a hub whose cache holds a tiny backbone."""

import logging
import shutil
import zipfile
from contextlib import closing

import huggingface_hub
import pydicom
import pytest
import torch
from safetensors.torch import load_file, save_file

from monai_mvfusion import load_network, load_transform
from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.cohort.index import build_datalist
from monai_mvfusion.cohort.phantoms import write_phantoms
from monai_mvfusion.errors import InputError
from monai_mvfusion.files import read_json, sha256, write_json
from monai_mvfusion.integrations.flare import write_job
from monai_mvfusion.integrations.flare.job_folder import FIRST_WEIGHTS, read_plan
from monai_mvfusion.integrations.flare.protocol import Message
from monai_mvfusion.integrations.flare.site import SITE_FILE, Site
from monai_mvfusion.integrations.label.served import ServedModel
from monai_mvfusion.integrations.label.workspace import Workspace, open_workspace
from monai_mvfusion.runs import starter
from monai_mvfusion.runs.model import cautions, model_settings, open_model
from monai_mvfusion.runs.seen import leave_out
from monai_mvfusion.sharing.starter import pack_starter
from monai_mvfusion.task import DEFAULT_TASK, Task
from monai_mvfusion.workflows import bundle, calibrate, crossval, evaluate, export, predict, quantize, train
from monai_mvfusion.workflows.checkpoints import Checkpoints
from tests.networks.families import timm_model
from tests.support import read_rows

SMALL = {"backbone": "test_vit2", "image_size": [64, 32], "epochs": 1, "precision": "fp32"}
RANKING = "film masses, with no normal breasts or calcifications, so its score is a ranking and not a risk"


def cohort(folder, name, *, seed):
    """A list that passes for real data. `name` gives the ID of each patient's number."""
    labels = write_phantoms(folder, patients=10, seed=seed, shape=(96, 64))
    listed = build_datalist(folder / "images", labels=labels, split="50:25:25")
    listed.demo = False
    for item in listed.items():
        item["patient"] = name(int(item["patient"][-4:]))
    listed.save(folder / "list.json")
    return folder / "list.json"


def head_of(weights):
    return {name: value for name, value in weights.items() if not name.startswith("coarse.")}


def equal(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """`public` is the starter's cohort, `own` a hospital's, and `namesakes` other people with the public IDs."""
    folder = tmp_path_factory.mktemp("starter")
    save_file(timm_model("test_vit2").state_dict(), folder / "hub.safetensors")
    cohort(folder / "public", "P_{:05d}".format, seed=0)
    cohort(folder / "own", "MRN{}".format, seed=1)
    cohort(folder / "namesakes", "P_{:05d}".format, seed=2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: str(folder / "hub.safetensors"))
        train(folder / "public" / "list.json", folder / "run", starter=False, **SMALL)
        evaluate(folder / "run", out=folder / "evaluation")
        patch.setattr(starter, "FOLDER", folder / "packed")
        pack_starter(folder / "run", evaluation=folder / "evaluation")
        yield folder


@pytest.fixture(scope="module")
def begun(home):
    train(home / "own" / "list.json", home / "begun", starter=True, **SMALL)
    return home / "begun"


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO, "monai_mvfusion")
    return caplog


def settled_job(home, listed="own", task=DEFAULT_TASK, **ids):
    """A training up to its first weights."""
    datalist = home / listed / "list.json"
    ids = SMALL | {"starter": True, "datalist": datalist, "bundle_root": home / "never written"} | ids
    parser = bundle.parse(["train.json"], bundle.as_ids(ids))
    job = bundle.resolve(parser, "job")
    job.settle(task, load_datalist(datalist).resolved())
    return job, parser


def known_patients(home):
    return {item["patient"] for item in load_datalist(home / "public" / "list.json").items("training", "validation")}


def left_out_of_public(model, home):
    with open_model(model) as opened:
        known = leave_out(load_datalist(home / "public" / "list.json").resolved(), opened.seen.trained)[1]
    return {item["patient"] for item in known}


def test_the_word_opens_the_very_model_that_was_packed(home):
    assert equal(load_network("starter").state_dict(), load_network(home / "run").state_dict())
    assert load_transform("starter").image_size == load_transform(home / "run").image_size
    with open_model("starter") as first, open_model("starter") as second:  # a prediction carries on by this hash
        assert sha256(first.folder.weights) == sha256(second.folder.weights)


def test_what_is_packed_has_no_backbone_and_only_public_ids_and_hashes(home):
    assert equal(load_file(home / "packed" / "head.safetensors"), head_of(load_network(home / "run").state_dict()))
    (patients,) = (home / "packed").glob("patients-*.json")
    marks = [mark.split(":") for mark in read_json(patients)["trained"]]
    assert {kind for kind, _ in marks} == {"patient", "pixels"}
    assert {value for kind, value in marks if kind == "patient"} == known_patients(home)
    card = (home / "packed" / "README.md").read_text()
    assert all(text in card for text in (RANKING, "CC BY 3.0", "mvfusion predict starter", "On the test section"))


def test_private_ids_and_a_changed_backbone_are_never_packed(home, begun, tmp_path):
    with pytest.raises(InputError, match="--starter False"):
        pack_starter(begun, out=tmp_path / "out")
    run = shutil.copytree(home / "run", tmp_path / "run")
    weights = torch.load(run / "models" / "model.pt")
    weights["coarse.stem.positions"] += 0.001
    torch.save(weights, run / "models" / "model.pt")
    with pytest.raises(InputError, match="is not the hub's"):
        pack_starter(run, out=tmp_path / "out")
    write_json(run / "private" / "seen.json", read_json(run / "private" / "seen.json") | {"validated": ["patient:77"]})
    with pytest.raises(InputError, match="'patient:77' is not one of CBIS-DDSM"):
        pack_starter(run, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_another_backbone_or_none_is_an_error_that_says_what_to_do(home, monkeypatch):
    def offline(*_):
        raise OSError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: str(home / "packed" / starter.HEAD))
    with pytest.raises(InputError, match="not the backbone that the starter was trained on"):
        load_network("starter")
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(InputError, match="mvfusion export starter --out"):
        load_network("starter")
    assert settled_job(home, pretrained=home / "hub.safetensors")[0].requested.starter


def test_a_users_run_called_starter_is_never_taken_for_it_or_the_reverse(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for load in (load_network, lambda model: settled_job(home, start_from=model)):
        with pytest.raises(InputError, match="no such run"):
            load("./starter")
    (tmp_path / "starter").mkdir()
    assert model_settings("starter").starter.itself
    shutil.copytree(home / "run", tmp_path / "starter", dirs_exist_ok=True)
    for load in (load_network, lambda model: settled_job(home, start_from=model)):
        with pytest.raises(InputError, match=r"Write \./starter for yours"):
            load("starter")
    assert model_settings("./starter").starter is None


def test_its_results_say_what_it_is(home, tmp_path, said):
    one_patient = next((home / "own" / "images").iterdir())
    rows = read_rows(predict("starter", one_patient, out=tmp_path, heatmaps=True, dicom=True))
    assert rows and all(RANKING in row["note"] for row in rows) and RANKING in said.text
    objects = [pydicom.dcmread(file) for file in tmp_path.glob("dicom/*.dcm")]
    assert len(objects) == 3 * len(rows)
    for result in objects:
        assert any(RANKING in str(element.value) for element in result.iterall() if element.VR in ("LT", "UT"))


def test_its_own_patients_are_left_out_of_its_metrics(home, tmp_path):
    metrics = evaluate("starter", home / "public" / "list.json", section="all", out=tmp_path)
    assert metrics["left_out"]["patients"] == len(known_patients(home)) and metrics["left_out"]["checked"]
    assert known_patients(home).isdisjoint(row["patient"] for row in read_rows(tmp_path / "predictions.csv"))
    assert RANKING in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("spelling", ["{}", "Mass-Training_{}_LEFT_CC", "Calc-Test_{}_RIGHT_MLO"])
def test_a_patient_is_known_in_each_spelling_of_the_data_set(home, spelling):
    items = [{"patient": spelling.format(name)} for name in (min(known_patients(home)), "P_09999")]
    marks = starter.starters_marks(starter.Starter.included().record)
    assert leave_out(items, marks) == (items[1:], items[:1])
    assert leave_out(items, marks, match_ids=False) == (items, [])


def test_recalibrated_it_is_still_the_starter(home, tmp_path):
    settings = calibrate("starter", home / "own" / "list.json", section="all", out=tmp_path / "local")
    assert "film masses" in cautions(settings)[0] and "recalibrated" in cautions(settings)[0]
    assert left_out_of_public(tmp_path / "local", home) == known_patients(home)
    with pytest.raises(InputError, match="first make a run"):
        quantize("starter", home / "own" / "list.json")


def test_a_training_begins_with_its_head_and_for_other_classes_without_its_last_layer(home):
    head = load_file(home / "packed" / starter.HEAD)
    job, parser = settled_job(home)
    assert equal(head_of(bundle.resolve(parser, "trainee").module.state_dict()), head)
    assert job.requested.starter.name == sha256(home / "packed" / starter.HEAD)[:12]
    _, parser = settled_job(home, task=Task.parse("fatty,dense"))
    weights = bundle.resolve(parser, "trainee").module.state_dict()
    changed = {name for name in head if not torch.equal(head[name], weights[name])}
    assert changed == {"classifier.weight", "classifier.bias", "finder.emphasis", "finder.project.weight"}
    # The emphasis changes how fast the finder's vector learns, and not what it is.
    torch.testing.assert_close(*(each["finder.project.weight"] * each["finder.emphasis"] for each in (head, weights)))


@pytest.mark.parametrize(
    ("ids", "reason"),
    [
        ({"backbone": "test_resnet"}, "--backbone test_vit2, not test_resnet"),
        ({"blocks": 2}, "--blocks"),
        ({"fusion_point": "middle"}, "--fusion-point post"),
        ({"pooling": "gem"}, "--pooling finder"),
        ({"crop": False}, "--crop tight"),
        ({"image_size": [128, 32]}, "--image-size near 64,32"),
        ({"task": Task.parse("a,b,c")}, "two classes apart, not 3"),
        ({"pretrained": False}, "not random ones"),
        ({"listed": "public"}, "it has seen"),
        ({"listed": "public", "match_ids": False}, "it has seen"),
        ({"listed": "namesakes"}, "pass --match-ids False"),
    ],
)
def test_it_stays_out_and_says_why(home, said, ids, reason):
    assert settled_job(home, **ids)[0].requested.starter is None
    (line,) = (message for message in said.messages if "starter" in message)
    assert "does not begin from the starter" in line and reason in line


def test_what_else_decides_whether_it_is_used(home, begun, said):
    assert settled_job(home, starter=False)[0].requested.starter is None and "starter" not in said.text
    assert settled_job(home, "namesakes", match_ids=False)[0].requested.starter
    assert settled_job(home, image_size=[96, 48])[0].requested.starter
    assert settled_job(home, pretrained=home / "packed" / starter.HEAD)[0].requested.starter is None
    assert settled_job(home, start_from=home / "run")[0].requested.starter is None
    for parent in ("starter", begun):
        job = settled_job(home, start_from=parent)[0]
        assert job.requested.starter == model_settings(begun).starter
        assert {f"patient:{patient}" for patient in known_patients(home)} <= job.seen.trained


def test_one_of_its_patients_in_the_test_section_keeps_it_out(home):
    listed = load_datalist(home / "own" / "list.json")
    listed.items("test")[0]["patient"] = min(known_patients(home))
    (home / "mixed").mkdir()
    listed.save(home / "mixed" / "list.json")
    assert settled_job(home, "mixed")[0].requested.starter is None


def test_a_receiver_with_a_later_starter_leaves_out_the_earlier_ones_patients(home, begun, tmp_path, monkeypatch):
    sent = export(begun, out=tmp_path / "model.zip")
    card = zipfile.ZipFile(sent).read("model/docs/README.md").decode()
    assert "began from" in card and "CC BY 3.0" in card and "film masses" not in card
    assert left_out_of_public(begun, home) == known_patients(home)

    earlier = model_settings(sent).starter.patients
    monkeypatch.setattr(starter, "FOLDER", shutil.copytree(home / "packed", tmp_path / "later"))
    run = shutil.copytree(home / "run", tmp_path / "run")
    others = {"trained": ["patient:P_09999"], "validated": []}
    write_json(run / "private" / "seen.json", read_json(run / "private" / "seen.json") | others)
    pack_starter(run)
    assert left_out_of_public("starter", home) == set()
    assert left_out_of_public(sent, home) == known_patients(home)
    starter.patients_file(earlier).unlink()
    with pytest.raises(InputError, match="whose patients this release does not list"):
        left_out_of_public(sent, home)


def test_an_interrupted_training_stays_with_the_starter_that_it_began_from(home, tmp_path, monkeypatch):
    save = Checkpoints._save

    def save_and_stop(checkpoints):
        save(checkpoints)
        raise KeyboardInterrupt

    listed, ids = home / "namesakes" / "list.json", SMALL | {"starter": True, "epochs": 2}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "_save", save_and_stop)
        train(listed, tmp_path / "run", match_ids=False, keep="last", **ids)
    with pytest.raises(InputError, match="it began from the starter"):
        train(listed, tmp_path / "run", keep="last", **ids)
    first = model_settings("starter")
    monkeypatch.setattr(starter, "FOLDER", shutil.copytree(home / "packed", tmp_path / "later"))
    (starter.FOLDER / starter.SETTINGS).write_text(first.changed(starter={"name": "a" * 12}).model_dump_json())
    resumed = train(listed, tmp_path / "run", match_ids=False, keep="last", **ids)
    assert (resumed.outcome.best_epoch, resumed.starter.name) == (2, first.starter.name)


def test_a_cross_validation_knows_its_patients(home, tmp_path):
    crossval(home / "own" / "list.json", tmp_path, folds=2, starter=True, **SMALL)
    for model in (tmp_path, tmp_path / "fold-2"):
        assert model_settings(model).starter and left_out_of_public(model, home) == known_patients(home)


def test_a_federation_begins_from_it_and_no_site_validates_on_its_patients(home, tmp_path, said):
    ids = {name: SMALL[name] for name in ("backbone", "image_size", "epochs")} | {"starter": True}
    config = write_job(["north"], tmp_path / "job", **ids) / "app_server" / "config"
    assert equal(head_of(torch.load(config / FIRST_WEIGHTS)), load_file(home / "packed" / starter.HEAD))
    prepare = Message(facts={"plan": read_plan(config).model_dump_json()})
    for listed, match_ids, takes_part in (("public", False, False), ("namesakes", False, True)):
        entry = {"datalist": str(home / listed / "list.json"), "match_ids": match_ids}
        write_json(tmp_path / SITE_FILE, {"north": entry})
        assert bool(Site("north", tmp_path, job_id=listed).answer("prepare", prepare)) == takes_part
    assert "Have it written again with --starter False" in said.text
    breasts = load_datalist(home / "public" / "list.json").resolved()
    without = write_job(["north"], tmp_path / "without", breasts=breasts, **ids)
    assert read_plan(without / "app_server" / "config").settings.starter is None


def test_monai_label_serves_it(home, tmp_path):
    one_patient = next((home / "own" / "images").iterdir())
    with open_workspace(tmp_path / "labelling", "starter", one_patient) as opened:
        workspace = Workspace.model_validate_json(opened.model_dump_json())
        with closing(ServedModel(workspace)) as served:
            reply = served.score(next(iter(workspace.breasts)))
    assert reply["model"] == "starter" and RANKING in reply["cautions"][0] and RANKING in reply["note"]
