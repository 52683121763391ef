import errno
import json
import logging
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from monai_mvfusion import configs, console
from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.errors import InputError
from monai_mvfusion.workflows import Predictor, Settings, train
from tests.support import TINY, TRAINED, interrupt_in_epoch, open_to_others, same_weights, snapshot


def edited_list(phantoms, tmp_path, edit):
    datalist = load_datalist(phantoms / "list.json")
    edit(datalist)
    datalist.save(tmp_path / "edited.json")
    return tmp_path / "edited.json"


def forget_hashes(datalist):
    """As in a list that was written by hand, where only the run can tell that images have changed."""
    for item in datalist.items():
        del item["checksums"], item["digests"], item["signatures"]


def test_the_kept_epoch_is_the_best_on_validation_data(trained_run):
    history = json.loads((trained_run / "logs" / "history.json").read_text())
    outcome = Settings.read(trained_run / "models" / "settings.json").outcome
    best = max(history, key=lambda row: (row["val_auc"], -row["val_loss"]))
    assert (outcome.finished, outcome.best_epoch, outcome.validation_auc) == (True, best["epoch"], best["val_auc"])
    assert best["val_auc"] > 0.9
    events = EventAccumulator(str(trained_run / "logs")).Reload()
    for name in ("train_loss", "learning_rate", "val_auc", "val_macro_f1"):
        assert [event.value for event in events.Scalars(name)] == pytest.approx([row[name] for row in history])
    assert (trained_run / "NOT_FOR_SHARING.txt").exists()


def test_an_interrupted_run_is_usable_and_carries_on_to_the_same_weights(phantoms, tmp_path, monkeypatch, caplog):
    datalist, whole, broken = edited_list(phantoms, tmp_path, forget_hashes), tmp_path / "whole", tmp_path / "broken"
    train(datalist, whole, **TINY)
    with monkeypatch.context() as patch:
        interrupt_in_epoch(patch, 2)
        with pytest.raises(KeyboardInterrupt):
            train(datalist, broken, **TINY)
    with Predictor(broken) as predictor:
        assert not predictor.settings.outcome.finished

    moved = shutil.copytree(phantoms / "images", tmp_path / "moved")
    first, second = (moved / load_datalist(datalist).items("training")[0][view] for view in ("CC", "MLO"))
    original = first.read_bytes()
    first.write_bytes(second.read_bytes())
    with pytest.raises(InputError, match="the images have changed"):
        train(datalist, broken, dataset_dir=moved, **TINY)
    first.write_bytes(original)

    caplog.clear()
    with caplog.at_level(logging.INFO, "monai_mvfusion"):
        train(datalist, broken, dataset_dir=moved, **TINY)
    assert "Carrying on after epoch 1" in caplog.text and "Epoch 1/2" not in caplog.text
    for name in ("model.pt", "latest.pt"):
        assert same_weights(whole / "models" / name, broken / "models" / name)
    for name in ("models/settings.json", "logs/history.json"):
        assert (whole / name).read_text() == (broken / name).read_text()


def test_a_full_disk_is_explained_and_a_damaged_checkpoint_is_refused(phantoms, tmp_path, monkeypatch):
    write = Path.write_bytes

    def fill_up(path, content):
        if (tmp_path / "models" / "latest.pt").exists() and b"lr_scheduler" in bytes(content):
            write(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        with pytest.raises(OSError, match="No space") as failure:
            train(phantoms / "list.json", tmp_path, **TINY)
    assert "latest.pt: No space left on device" in console.explain(failure.value)
    assert sorted(file.name for file in (tmp_path / "models").iterdir()) == ["latest.pt", "model.pt", "settings.json"]

    (tmp_path / "models" / "latest.pt").write_bytes(b"damaged")
    with pytest.raises(InputError, match=r"latest\.pt is damaged"):
        train(phantoms / "list.json", tmp_path, **TINY)
    assert train(phantoms / "list.json", tmp_path, overwrite=True, **TINY).outcome.finished


def test_after_an_upgrade_a_run_keeps_the_defaults_and_wiring_that_it_began_with(run_copy, phantoms, monkeypatch):
    later = shutil.copytree(configs.CONFIGS, run_copy.parent / "later") / "train.json"
    later.write_text(json.dumps(json.loads(later.read_text()) | {"seed": 1, "schedule_by_epoch": True}))
    monkeypatch.setattr(configs, "CONFIGS", later.parent)
    before, random_state = snapshot(run_copy), torch.get_rng_state()
    settings = train(phantoms / "list.json", run_copy, **TRAINED)
    assert (settings.recipe.seed, settings.edited) == (0, False)
    assert snapshot(run_copy) == before
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_full_disk_during_overwrite_leaves_the_old_model(run_copy, phantoms, monkeypatch, caplog):
    def fill_up(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = snapshot(run_copy)
    monkeypatch.setattr("monai_mvfusion.runs.model.save_tensors", fill_up)
    with pytest.raises(OSError, match="No space"):
        train(phantoms / "list.json", run_copy, overwrite=True, sensitivity=0.9, **TINY)
    assert before.items() - snapshot(run_copy).items() <= {(run_copy / ".lock", before.get(run_copy / ".lock"))}
    assert "to choose an epoch and a threshold for a sensitivity of 0.9" in caplog.text


@pytest.mark.parametrize("damage", ["cut short", "one bit", "other weights"])
def test_damaged_weights_are_not_a_finished_training(run_copy, phantoms, damage):
    file = run_copy / "models" / "model.pt"
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content[:1000] if damage == "cut short" else content)
    if damage == "other weights":
        torch.save({}, file)
    with pytest.raises(InputError, match=r"(?s)model\.pt (is damaged|does not fit).*--overwrite"):
        train(phantoms / "list.json", run_copy, **TRAINED)
    with pytest.raises(InputError, match=r"model\.pt (is damaged|does not fit)"):
        Predictor(run_copy)


def test_a_run_is_for_its_owner_alone(trained_run):
    assert open_to_others(trained_run) == []


def test_a_finished_run_says_so_and_changes_nothing(run_copy, phantoms, caplog):
    before = snapshot(run_copy)
    with caplog.at_level(logging.INFO, "monai_mvfusion"):
        assert train(phantoms / "list.json", run_copy, **TRAINED).outcome.finished
    assert "already finished" in caplog.text
    assert snapshot(run_copy) == before


def test_another_training_is_refused_with_the_difference_until_overwrite(run_copy, phantoms, tmp_path):
    before = snapshot(run_copy)
    with pytest.raises(InputError, match=r"seed was 0 and is now 1.*--overwrite"):
        train(phantoms / "list.json", run_copy, seed=1, overwrite="false", **TRAINED)
    relabelled = edited_list(phantoms, tmp_path, lambda data: data.items("training")[0].update(patient="other"))
    with pytest.raises(InputError, match=r"in training, patient of .* is now other"):
        train(relabelled, run_copy, **TRAINED)
    corrected = edited_list(phantoms, tmp_path, lambda data: [item.update(label=1) for item in data.items("test")])
    with pytest.raises(InputError, match=r"in test, label of .*mvfusion evaluate RUN LIST"):
        train(corrected, run_copy, **TRAINED)
    shorter = edited_list(phantoms, tmp_path, lambda data: data.sections["training"].pop())
    with pytest.raises(InputError, match=r"training section had \d+ breasts"):
        train(shorter, run_copy, **TRAINED)
    assert snapshot(run_copy) == before

    assert train(shorter, run_copy, overwrite=True, **TINY | {"epochs": 1}).recipe.epochs == 1
    assert len(list((run_copy / "logs").glob("events*"))) == 1


@pytest.mark.parametrize("earlier", ["interrupted", "finished demonstration"])
def test_a_replaced_run_whose_images_changed_starts_afresh_under_the_lock(phantoms, tmp_path, monkeypatch, earlier):
    is_demo, run = earlier != "interrupted", tmp_path / "run"
    datalist = edited_list(phantoms, tmp_path, lambda data: forget_hashes(data) or setattr(data, "demo", is_demo))
    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        if not is_demo:
            interrupt_in_epoch(patch, 2)
        train(datalist, run, **TINY)

    changed = shutil.copytree(phantoms / "images", tmp_path / "changed")
    item = load_datalist(datalist).items("training")[0]
    shutil.copy(changed / item["CC"], changed / item["MLO"])
    with FileLock(run / ".lock"), pytest.raises(InputError, match="Another process"):
        train(datalist, run, dataset_dir=changed, overwrite=not is_demo, **TINY)
    train(datalist, run, dataset_dir=changed, overwrite=not is_demo, **TINY)
    train(datalist, tmp_path / "fresh", dataset_dir=changed, **TINY)
    assert same_weights(run / "models" / "latest.pt", tmp_path / "fresh" / "models" / "latest.pt")


def test_a_loss_that_is_not_finite_stops_before_the_old_model_is_touched(run_copy, phantoms):
    before = snapshot(run_copy / "models")
    with pytest.raises(InputError, match="not a finite number"):
        train(phantoms / "list.json", run_copy, overwrite=True, learning_rate=1e30, **TINY)
    assert snapshot(run_copy / "models") == before


@pytest.mark.parametrize("name", ["model.pt", "model.onnx", "latest.pt", "settings.json"])
def test_somebody_elses_files_are_not_replaced(phantoms, tmp_path, name):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / name).write_text("precious")
    with pytest.raises(InputError, match="--overwrite"):
        train(phantoms / "list.json", tmp_path, **TINY)


def test_a_second_process_on_a_live_run_is_refused(phantoms, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="Another process"):
        train(phantoms / "list.json", tmp_path, **TINY)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ({"epoch": 3}, "no option --epoch. Did you mean '--epochs'"),
        ({"epochs": 0}, "--epochs cannot be 0"),
        ({"epochs": True}, "--epochs cannot be True"),
        ({"fusion_point": "midle"}, "--fusion-point cannot be 'midle'. Did you mean 'middle'"),
        ({"image_size": 512}, "such as 1024,512"),
        ({"focal_gamma": 0.5}, "gradient is not finite"),
        ({"sensitivity": 90}, "--sensitivity cannot be 90"),
        ({"backbone": "$print(1)"}, "Expressions belong in a config"),
        ({"preset": "papr"}, "Did you mean 'paper'"),
        ({"fusion_point": "post", "batch_size": 1}, "batch norm needs two"),
        ({"backbone": "hf-hub:timm/resnet18.a1_in1k"}, "no source or path"),
        ({"backbone": "test_maxvit"}, "test_maxvit cannot be cut in two"),
        ({"blocks": 13}, "this backbone has 12"),
        ({"pretrained": "absent.safetensors"}, "no such weights file"),
        ({"network": "resnet34"}, "--network"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(phantoms, tmp_path, ids, message):
    with pytest.raises(InputError, match=message):
        train(phantoms / "list.json", tmp_path / "run", **ids)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda data: data.sections["test"].append(data.items("training")[0]), "in both training and test"),
        (lambda data: [item.update(label=0) for item in data.items("validation")], "both classes"),
        (lambda data: data.items("training")[0].update(CC="a.dcm", MLO="b.dcm"), r"(?s)2 files.*a\.dcm.*b\.dcm"),
        (lambda data: data.items("training")[0].update(CC="../labels.csv"), r"(?s)1 images cannot.*labels\.csv"),
    ],
)
def test_bad_data_is_named_before_the_first_epoch(phantoms, tmp_path, edit, message):
    with pytest.raises(InputError, match=message):
        train(edited_list(phantoms, tmp_path, edit), tmp_path / "run", **TINY)
    assert not (tmp_path / "run" / "models").exists()


def test_the_paper_preset_gives_no_score_to_one_view(phantoms, tmp_path):
    one_view = edited_list(phantoms, tmp_path, lambda data: data.items("training")[0].update(CC=None))
    train(one_view, tmp_path / "run", preset="paper", **TINY | {"epochs": 1})
    with Predictor(tmp_path / "run") as predictor:
        single, pair = predictor.score(load_datalist(one_view).resolved("training")[:2])
    assert (single["probability"], single["prediction"], pair["status"]) == (None, None, "ok")
    assert single["status"] == "not scored: CC missing, and this model was not trained for one view"
