import json
import re
from importlib import import_module

import monai.bundle
import pytest
import torch
from ignite.engine import Events
from monai.bundle import ConfigWorkflow, verify_net_in_out

from monai_mvfusion.configs import CONFIGS, RELEASED, config_digests
from monai_mvfusion.errors import InputError
from monai_mvfusion.training import distributed
from monai_mvfusion.workflows import Settings, evaluate, init, launch, open_model, overrides, predict, train
from monai_mvfusion.workflows.bundle import parse, requested_settings, resolve
from tests.support import TINY, TRAINED, flags, probabilities, python, read_rows, snapshot

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")


@pytest.fixture
def bundle(tmp_path):
    return init(tmp_path / "bundle")


def stock(bundle, run_id, config, *words):
    return python("-m", "monai.bundle", "run", run_id, "--config_file", config, *words, cwd=bundle / "configs")


@pytest.mark.parametrize(("config", "kind"), [("train", "train"), ("inference", "infer")])
def test_an_untrained_bundle_passes_monais_checks(bundle, config, kind):
    file = str(bundle / "configs" / f"{config}.json")
    workflow = ConfigWorkflow(file, workflow_type=kind, logging_file=False)
    workflow.initialize()
    assert workflow.check_properties() == []
    assert workflow.bundle_root == str(bundle)
    verify_net_in_out(net_id="network_def", config_file=file, meta_file=str(bundle / "configs" / "metadata.json"))
    assert not (bundle / "models").exists()


def test_the_stock_command_trains_a_demonstration_and_a_real_training_replaces_it(bundle, phantoms, tmp_path):
    configs = snapshot(bundle / "configs")
    done = stock(bundle, "training", "train.json", "--epochs", 1, "--image-size", "32,32")
    assert done.returncode == 0, done.stderr
    assert "made-up phantoms" in done.stdout
    rows = read_rows(predict(bundle, phantoms / "images", out=tmp_path / "out"))
    assert all("DEMONSTRATION" in row["note"] for row in rows)
    assert evaluate(bundle, out=tmp_path / "evaluation")["demo"]
    assert "emonstration" in (tmp_path / "evaluation" / "report.html").read_text()

    def run(**ids):
        monai.bundle.run("training", config_file=str(bundle / "configs" / "train.json"), logging_file=False, **ids)

    run(datalist=str(phantoms / "list.json"), **TINY | {"epochs": 1})
    assert "note" not in read_rows(predict(bundle, phantoms / "images", out=tmp_path / "out"))[0]
    with pytest.raises(RuntimeError) as refusal:
        run()
    assert "holds a real model" in str(refusal.value.__cause__)
    assert snapshot(bundle / "configs") == configs


def test_the_stock_commands_score_as_mvfusion_does(run_copy, phantoms, tmp_path):
    def run(name, *configs, **ids):
        files = [str(run_copy / "configs" / config) for config in configs]
        monai.bundle.run(name, config_file=files, logging_file=False, **ids)

    expected = probabilities(predict(run_copy, phantoms / "images", out=tmp_path / "out"))
    run("inference", "inference.json", dataset_dir=str(phantoms / "images"))
    assert probabilities(run_copy / "predictions" / "predictions.csv") == expected
    run("run", "train.json", "evaluate.json")
    evaluated = probabilities(run_copy / "evaluation" / "predictions.csv")
    assert evaluated == pytest.approx({breast: expected[breast] for breast in evaluated}, abs=2e-3)
    assert len(evaluated) == len(json.loads((phantoms / "list.json").read_text())["test"])


def test_the_stock_command_refuses_a_mistyped_override_in_one_line(bundle):
    done = stock(bundle, "training", "train.json", *flags({"epoch": 1}))
    assert done.returncode == 1
    assert done.stderr.endswith("Error: There is no option --epoch. Did you mean '--epochs'?\n")
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ({"optimizer::weigth_decay": 0.1}, "Did you mean 'weight_decay'"),
        ({"train::trainer::max_epoch": 1}, "Did you mean 'max_epochs'"),
        ({"output_dir": "elsewhere"}, "no option --output-dir"),
        ({"bundle_root": 2024}, "./2024"),
        ({"bundle_root": "run #3"}, "its own syntax"),
        ({"preset": "paper"}, "paper.json"),
        ({"optimizer::eps": 1e-3}, "nested overrides have changed"),
    ],
)
def test_the_stock_command_ignores_no_override(run_copy, phantoms, ids, message, monkeypatch):
    monkeypatch.chdir(run_copy)
    trained = {"datalist": str(phantoms / "list.json")} | TRAINED
    with pytest.raises(RuntimeError) as refusal:
        monai.bundle.run(
            "training", config_file=str(run_copy / "configs" / "train.json"), logging_file=False, **trained | ids
        )
    assert message in str(refusal.value.__cause__)


def test_torchrun_without_the_distributed_config_is_refused(monkeypatch):
    monkeypatch.setattr(distributed, "world_size", lambda: 2)
    assert (
        overrides.wiring_edits(parse(["train.json", "paper.json", "multi_gpu_train.json"], {}).get(), CONFIGS) is None
    )
    with pytest.raises(InputError, match=r"add multi_gpu_train\.json"):
        overrides.wiring_edits(parse(["train.json"], {}).get(), CONFIGS)


def test_monai_load_gives_the_trained_network_whatever_its_shape(phantoms, tmp_path):
    train(phantoms / "list.json", tmp_path / "run", **TINY | {"epochs": 1, "fusion_point": "last", "skip": "none"})
    image = torch.rand(2, 2, 32, 32)
    with open_model(tmp_path / "run") as model:
        expected = model.network()(image)
    for kind in ("train", "inference"):
        loaded = monai.bundle.load("run", bundle_dir=tmp_path, workflow_type=kind, device="cpu")
        torch.testing.assert_close(loaded.eval()(image), expected)


def learning_rates(names, phantoms, tmp_path, **ids):
    """The rate at each epoch's first step, from the config's own trainer with the network's work left out."""
    ids = {"datalist": phantoms / "list.json", "bundle_root": tmp_path} | ids
    parser = parse(names, ids)
    parser["train::handlers"] = [part for part in parser["train::handlers"] if "lr_scheduler" in part][:1]
    parser["train::trainer::iteration_update"] = "$lambda engine, batch: engine.optimizer.step()"
    parser["train::dataloader"] = [0, 1]
    trainer, rates = resolve(parser, "train::trainer"), []
    trainer.add_event_handler(Events.EPOCH_STARTED, lambda: rates.append(trainer.optimizer.param_groups[0]["lr"]))
    trainer.run()
    return trainer.optimizer, rates


def test_the_papers_recipe(phantoms, tmp_path):
    optimizer, rates = learning_rates(["train.json", "paper.json"], phantoms, tmp_path, pretrained=False)
    assert isinstance(optimizer, torch.optim.SGD)
    assert rates == pytest.approx([1e-3] * 20 + [1e-4] * 20 + [1e-5] * 20 + [1e-6] * 20 + [1e-7] * 120)
    chosen = requested_settings("paper", {}).choices()
    expected = {"image_size": (800, 800), "crop": False, "batch_size": 16, "augment": False, "focal_gamma": 2}
    assert {name: chosen[name] for name in expected} == expected


def test_the_default_schedule_warms_up_and_decays(phantoms, tmp_path):
    _, rates = learning_rates(["train.json"], phantoms, tmp_path, epochs=20)
    peak = requested_settings("default", {}).recipe.learning_rate
    assert rates[0] < rates[1] < rates[2] == pytest.approx(peak)
    assert rates[2:] == sorted(rates[2:], reverse=True)
    assert rates[11] == pytest.approx(peak / 2)


def test_every_config_is_on_record_so_that_later_releases_do_not_call_it_edited():
    released = json.loads(RELEASED.read_text())
    missing = {name: digest for name, digest in config_digests(CONFIGS).items() if digest not in released.get(name, [])}
    assert not missing, f"Add these to {RELEASED.name}, and keep those that are there: {missing}"


def test_settings_of_format_1_keep_opening(tmp_path):
    (tmp_path / "settings.json").write_text(
        """{"format": 1, "class_names": ["benign", "suspicious"], "threshold": 0.4, "demo": false, "edited": false,
        "network": {"backbone": "resnet18", "fusion_point": "middle", "aggregation": "concat", "skip": "examined",
            "examined_view": "MLO", "num_classes": 2, "pooling": "gem", "dropout": 0.2, "skip_gain": 0.1},
        "preprocessing": {"image_size": [1024, 512], "crop": true, "version": 1},
        "recipe": {"preset": "default", "epochs": 20, "batch_size": 8, "seed": 0, "learning_rate": 0.0002,
            "weight_decay": 0.05, "focal_gamma": 2.0, "focal_alpha": null, "balance": true, "augment": true,
            "view_dropout": 0.2, "average_weights": true, "sensitivity": null, "first_weights": "imagenet"},
        "outcome": {"finished": true, "best_epoch": 5, "validation_auc": 0.8, "validation_loss": 0.1,
            "calibration_slope": 1.5, "calibration_intercept": -0.2, "recalibrated_on": null,
            "bf16_margin_error": 0.02},
        "versions": {"monai-mvfusion": "0.1.0"}}"""
    )
    settings = Settings.read(tmp_path / "settings.json")
    assert settings.model_dump(mode="json", exclude_unset=True) == json.loads((tmp_path / "settings.json").read_text())
    assert (settings.network.blocks, settings.network.skip_air) == (None, False)


def test_configs_name_only_what_a_package_exports():
    text = "".join(file.read_text() for file in CONFIGS.glob("*.json"))
    names = set(re.findall(r"monai_mvfusion[\w.]*", text.replace(" import ", ".")))
    assert len(names) > 20
    for name in names:
        _, first, *rest = name.split(".")
        package, exported = (f"monai_mvfusion.{first}", rest[0]) if rest else ("monai_mvfusion", first)
        module = import_module(package)
        assert hasattr(module, "__path__") and exported in module.__all__, name


def test_a_check_that_finds_no_running_config_fails():
    for check in (lambda: launch.check_overrides("train.json"), launch.wiring_edits):
        with pytest.raises(InputError, match="cannot be checked"):
            check()


def test_evaluation_follows_an_edit_of_inference_json(run_copy, tmp_path):
    config = run_copy / "configs" / "inference.json"
    config.write_text(config.read_text().replace("logits.softmax(-1)", "(0 * logits).softmax(-1)"))
    evaluate(run_copy, out=tmp_path / "out", trust=True)
    assert set(probabilities(tmp_path / "out" / "predictions.csv").values()) == {0.5}
