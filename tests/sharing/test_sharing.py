import json
import shutil
import socket
import zipfile
from pathlib import Path

import monai.bundle
import onnxruntime
import pytest
import torch

import monai_mvfusion
from monai_mvfusion import configs, load_transform
from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.errors import InputError
from monai_mvfusion.runs import archive
from monai_mvfusion.workflows import (
    Predictor,
    calibrate,
    evaluate,
    export,
    open_model,
    predict,
    quantize,
    train,
    verify,
)
from monai_mvfusion.workflows.commands.export import _card
from monai_mvfusion.workflows.runtime import FastNetwork
from tests.support import probabilities, read_rows

pytestmark = [pytest.mark.xdist_group("sharing"), pytest.mark.filterwarnings("ignore:parsing config_file")]


@pytest.fixture(scope="module")
def marked_list(phantoms, tmp_path_factory):
    datalist = load_datalist(phantoms / "list.json")
    for item in datalist.items():
        item["extra"] = {"ward": "SECRET-WARD", "site": "North | <b>", "name": f"SECRET-{item['patient']}"}
    path = tmp_path_factory.mktemp("marked") / "list.json"
    datalist.save(path)
    return path


@pytest.fixture(scope="module")
def exported(trained_run, marked_list, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    run = shutil.copytree(trained_run, folder / "SECRET-RUN")
    shutil.copy(marked_list, run / "private" / "datalist.json")
    (run / "docs" / "notes.md").write_text("SECRET-NOTE")
    export(run, out=folder / "model.zip", subgroups="site,name")
    shutil.rmtree(run)
    return folder / "model.zip"


def tampered(exported, tmp_path, changes):
    with zipfile.ZipFile(exported) as source, zipfile.ZipFile(tmp_path / "bad.zip", "w") as target:
        wanted = [name for name in source.namelist() if not name.endswith((".ts", ".onnx"))]
        files = {name: source.read(name) for name in wanted}
        listed = json.loads(files["model/checksums.json"])
        listed["sha256"] = {name: digest for name, digest in listed["sha256"].items() if f"model/{name}" in files}
        files["model/checksums.json"] = json.dumps(listed).encode()
        for name, content in (files | {name: change(files.get(name)) for name, change in changes.items()}).items():
            if content is not None:
                target.writestr(name, content)
    return tmp_path / "bad.zip"


def test_every_format_gives_the_runs_answer_with_no_network(exported, trained_run, phantoms, tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *args: pytest.fail("the network was used"))
    monkeypatch.setattr(
        "monai_mvfusion.networks.backbones.pretrained._download", lambda name: pytest.fail("ImageNet was read")
    )
    from_run, from_zip = (
        probabilities(predict(model, phantoms / "list.json", out=tmp_path / "out", precision="fp32"))
        for model in (trained_run, exported)
    )
    assert from_zip == from_run

    breasts = load_datalist(phantoms / "list.json").resolved()[:3]
    expected = [from_run[breast["patient"], breast["laterality"]] for breast in breasts]
    load = load_transform(exported)
    image = torch.stack([load(breast)["image"].as_tensor() for breast in breasts])
    shutil.unpack_archive(exported, tmp_path)
    session = onnxruntime.InferenceSession(tmp_path / "model" / "models" / "model.onnx")
    scripted, metadata, _ = monai.data.load_net_with_metadata(str(tmp_path / "model" / "models" / "model.ts"))
    assert metadata["version"] == monai_mvfusion.__version__
    for network in (
        monai.bundle.load("model", bundle_dir=tmp_path, device="cpu").eval(),
        scripted,
        lambda image: torch.from_numpy(session.run(None, {"image": image.numpy()})[0]),
    ):
        for size in (1, 3):
            assert network(image[:size]).softmax(1)[:, 1].tolist() == pytest.approx(expected[:size], abs=1e-3)


def test_no_patient_data_or_path_is_in_the_zip(exported, phantoms):
    item = load_datalist(phantoms / "list.json").items("training")[0]
    markers = ["SECRET", "PHANTOM-0", item["study"], *item["digests"].values(), "20000101", phantoms.parent.name]
    markers += [str(Path(module.__file__).parent) for module in (torch, monai, monai_mvfusion)]
    with zipfile.ZipFile(exported) as zipped:
        names, card = zipped.namelist(), zipped.read("model/docs/README.md").decode()
        content = b"".join(map(zipped.read, names))
        with zipfile.ZipFile(zipped.open("model/models/model.ts")) as inner:
            content += b"".join(inner.read(name) for name in inner.namelist() if "/data/" not in name)
    assert [marker for marker in markers if marker.encode() in content] == []
    assert b'"prevalence": null' in content  # it would tell how many of the few validation breasts have cancer
    assert {name.split("/")[1] for name in names} == {
        "LICENSE",
        "checksums.json",
        "configs",
        "docs",
        "models",
        "self_test",
    }
    assert r"| North \| \<b\> |" in card and "| training | 15 | 30 |" in card and "| ROC AUC |" in card


def test_an_export_can_be_read_like_any_file_of_the_users(exported, tmp_path):
    (tmp_path / "usual").touch()
    assert exported.stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_the_card_of_a_tiny_test_section_has_no_figures_and_counts_the_unscored(trained_run, phantoms, caplog):
    scored = {"probability": 0.9, "prediction": 1, "status": "ok"}
    rows = [item | scored for item in load_datalist(phantoms / "list.json").items("test")[:4]]
    rows[0] |= {"probability": None, "status": "not scored: CC: SECRET cause"}
    with open_model(trained_run) as model:
        card = _card(model, rows, [])
    assert "metrics are withheld" in card and "| test | withheld |" in card and "ROC AUC" not in card
    assert "1 test breasts could not be scored" in card and "SECRET" not in card
    assert "SECRET cause" in caplog.text and "no metrics" in caplog.text


def test_verify_notices_a_machine_that_scores_differently(exported, trained_run, monkeypatch):
    verify(exported)
    with pytest.raises(InputError, match="no self-test"):
        verify(trained_run)
    forward = FastNetwork.forward
    monkeypatch.setattr(FastNetwork, "forward", lambda network, image: forward(network, image) + torch.tensor([0, 0.1]))
    with pytest.raises(InputError, match="Phantom 'clear': expected"):
        verify(exported)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model/models/model.pt": lambda old: old[:-1] + b"x"}, r"model\.pt does not match its checksum"),
        ({"model/models/settings.json": lambda old: old.replace(b"0.", b"0.1")}, r"settings\.json does not match"),
        ({"model/LICENSE": lambda old: None}, "LICENSE does not match"),
        ({"model/checksums.json": lambda old: None}, r"no checksums\.json"),
        ({"model/checksums.json": lambda old: b"[]"}, "is damaged"),
        ({"model/../escaped": lambda old: b""}, "outside its folder"),
        ({"model/..\\escaped": lambda old: b""}, "outside its folder"),
        ({"/escaped": lambda old: b""}, "outside its folder"),
        ({"other/file": lambda old: b""}, "outside its folder"),
        ({"model/configs/monai/__init__.py": lambda old: b""}, "no part of an export"),
        ({"model/private/seen.json": lambda old: b"{}"}, "no part of an export"),
    ],
)
def test_a_changed_zip_is_refused_with_the_cause(exported, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        Predictor(tampered(exported, tmp_path, changes))


def test_a_huge_or_broken_zip_is_refused(exported, tmp_path, monkeypatch):
    (tmp_path / "cut.zip").write_bytes(exported.read_bytes()[:5000])
    with pytest.raises(InputError, match="whole, exported zip"):
        Predictor(tmp_path / "cut.zip")
    monkeypatch.setattr(archive, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to more than"):
        Predictor(exported)


def test_an_edited_config_runs_only_with_trust(exported, phantoms, tmp_path):
    def edit(old):
        config = json.loads(old)
        config["initialize"].append(f"$open({str(tmp_path / 'ran')!r}, 'w').close()")
        return json.dumps(config)

    edited = tampered(exported, tmp_path, {"model/configs/inference.json": edit})
    with pytest.raises(InputError, match=r"edited configs \(inference\.json\).*--trust"):
        predict(edited, phantoms / "list.json", out=tmp_path / "out")
    assert not (tmp_path / "ran").exists()
    predict(edited, phantoms / "list.json", out=tmp_path / "out", trust=True)
    assert (tmp_path / "ran").exists()


def test_metadata_may_differ_but_may_not_run_code(run_copy):
    file = run_copy / "configs" / "metadata.json"
    metadata = json.loads(file.read_text())
    file.write_text(json.dumps(metadata | {"description": 'Ours, "$5" a study', "version": "7"}))
    assert configs.configs_for(run_copy, trust=False) == configs.CONFIGS
    file.write_text(json.dumps(metadata | {"notes": ["$import this"]}).replace("$", "\\u0024"))
    with pytest.raises(InputError, match=r"edited configs \(metadata\.json\)"):
        Predictor(run_copy)


@pytest.mark.parametrize(
    ("version", "message"),
    [("0.10.0", r"needs monai-mvfusion 0\.10\.0.*Upgrade"), ("0.1.0", "edited configs"), (None, "edited configs")],
)
def test_unknown_configs_never_run_and_a_later_release_is_named(run_copy, version, message):
    (run_copy / "configs" / "inference.json").write_text("{}")
    metadata = {"required_packages_version": {"monai-mvfusion": version}}
    (run_copy / "configs" / "metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(InputError, match=message):
        Predictor(run_copy)


def test_the_receiver_evaluates_calibrates_and_fine_tunes(exported, phantoms, tmp_path):
    datalist = phantoms / "list.json"
    with pytest.raises(InputError, match="holds no data list"):
        evaluate(exported, out=tmp_path / "out")
    with pytest.raises(InputError, match="first make a run"):
        quantize(exported, datalist)
    metrics = evaluate(exported, datalist, out=tmp_path / "out", section="all")
    assert metrics["counts"]["breasts"] == 60 and "cannot be checked" in metrics["notes"][0]
    before = probabilities(tmp_path / "out" / "predictions.csv")

    calibrate(exported, datalist, out=tmp_path / "local", section="all", sensitivity=1.0)
    rows = read_rows(predict(tmp_path / "local", datalist, out=tmp_path / "predicted"))
    assert all(row["prediction"] == "1" for row in rows if row["label"] == "1")
    after = probabilities(tmp_path / "predicted" / "predictions.csv")
    assert after != before and sorted(after, key=after.get) == sorted(before, key=before.get)
    with pytest.raises(InputError, match="None remains"):
        evaluate(tmp_path / "local", datalist, out=tmp_path / "out")

    settings = train(datalist, tmp_path / "tuned", start_from=exported, epochs=1, learning_rate=1e-6)
    assert settings.preprocessing.image_size == (96, 48) and settings.outcome.validation_auc > 0.9
    assert not evaluate(tmp_path / "tuned", out=tmp_path / "out")["left_out"]["checked"]
    with zipfile.ZipFile(export(tmp_path / "tuned", out=tmp_path / "tuned.zip")) as zipped:
        assert b"may overlap" in zipped.read("tuned/docs/README.md")
    assert calibrate(tmp_path / "local", datalist, out=tmp_path / "again").recipe.sensitivity == 1


def test_a_list_among_the_configs_stays_behind_and_a_path_in_one_is_refused(run_copy, phantoms, tmp_path):
    shutil.copy(phantoms / "list.json", run_copy / "configs")
    with zipfile.ZipFile(export(run_copy, out=tmp_path / "a.zip")) as zipped:
        assert {name.removeprefix("a/") for name in zipped.namelist()} == archive.MEMBERS
    with pytest.raises(InputError, match="--overwrite"):
        export(run_copy, out=tmp_path / "a.zip")
    config = run_copy / "configs" / "train.json"
    config.write_text(config.read_text().replace('"datalist": null', '"datalist": "/ward/list.json"'))
    with pytest.raises(InputError, match="holds a path"):
        export(run_copy, out=tmp_path / "a.zip", overwrite=True, trust=True)


def test_misuse_of_a_model_is_refused(trained_run, phantoms, tmp_path):
    swapped = load_datalist(phantoms / "list.json")
    swapped.sections |= {"training": swapped.items("validation"), "validation": swapped.items("training")}
    swapped.save(tmp_path / "swapped.json")
    out = tmp_path / "out"
    for call, message in [
        (lambda: train(tmp_path / "swapped.json", out, start_from=trained_run), "among the training breasts"),
        (lambda: train(phantoms / "list.json", out, start_from=trained_run, skip="none"), "another network: skip"),
        (lambda: train(phantoms / "list.json", trained_run, start_from=trained_run), "another folder"),
        (lambda: calibrate(trained_run, tmp_path / "swapped.json", out=out), "0 benign and 0 suspicious"),
        (lambda: calibrate(trained_run, out=out, section="test"), "never fitted on the test"),
        (lambda: export(trained_run, out=out), r"\.zip file"),
        (lambda: export(trained_run, out=tmp_path / "a.zip", subgroups="sight"), "no column 'sight'"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert not out.exists()
