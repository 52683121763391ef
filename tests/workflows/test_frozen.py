"""The default recipe and the finetune preset, on tiny pretrained backbones."""

import json

import pytest
import torch

from monai_mvfusion import MultiViewFusionNet, load_network
from monai_mvfusion.imaging.cache.features import LIMIT_VARIABLE
from monai_mvfusion.networks import FUSION_POINTS
from monai_mvfusion.training import ValidationScores
from monai_mvfusion.workflows import Settings, crossval, train
from tests.networks.families import pretrained_ids
from tests.support import TINY, interrupt_in_epoch, same_weights

pytestmark = pytest.mark.xdist_group("frozen")


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    return pretrained_ids("test_vit2", tmp_path_factory.mktemp("weights")) | {"skip_air": True, "epochs": 2}


@pytest.fixture(scope="module")
def finetune(frozen):
    return frozen | {"preset": "finetune", "epochs": 4}


@pytest.fixture(scope="module")
def runs(phantoms, frozen, finetune, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    train(phantoms / "list.json", folder / "frozen", **frozen)
    train(phantoms / "list.json", folder / "finetune", **finetune)
    return folder


def history(run):
    return json.loads((run / "logs" / "history.json").read_text())


def unchanged(first, second):
    """For each weight and statistic of a module, whether it is the same in the other to the last bit."""
    return [torch.equal(value, second.state_dict()[name]) for name, value in first.state_dict().items()]


def first_network(run, ids):
    network = Settings.read(run / "models" / "settings.json").network
    return MultiViewFusionNet(**network.model_dump(), pretrained=ids["pretrained"])


def assert_same_run(first, second):
    for name in ("model.pt", "latest.pt"):
        assert same_weights(first / "models" / name, second / "models" / name)
    assert history(first) == history(second)


def test_the_default_backbone_is_frozen_and_its_checkpoint_leaves_it_out(trained_run, runs):
    settings = Settings.read(trained_run / "models" / "settings.json")
    published = MultiViewFusionNet(**settings.network.model_dump(), pretrained=True)
    assert settings.recipe.frozen and all(unchanged(published.coarse, load_network(trained_run).coarse))
    latest = torch.load(runs / "frozen" / "models" / "latest.pt")
    assert {name.split(".")[0] for name in latest["network"] | latest["average"]} & {"coarse", "finder"} == {"finder"}


@pytest.mark.parametrize(
    ("backbone", "fusion_point"),
    [*(("test_vit2", point) for point in FUSION_POINTS), ("test_resnet", "middle"), ("test_resnet", "post")],
)
def test_all_after_the_fusion_point_learns_and_nothing_before_it(backbone, fusion_point, phantoms, tmp_path):
    ids = pretrained_ids(backbone, tmp_path) | {"fusion_point": fusion_point, "skip_air": True, "epochs": 1}
    assert train(phantoms / "list.json", tmp_path / "run", **ids).recipe.frozen
    first, last = first_network(tmp_path / "run", ids), load_network(tmp_path / "run")
    assert all(unchanged(first.coarse, last.coarse))
    assert not any(map(torch.equal, first.fine.parameters(), last.fine.parameters()))


def test_features_are_computed_once_for_all_folds_and_seeds(phantoms, frozen, own_cache, encoded, tmp_path):
    crossval(phantoms / "list.json", tmp_path / "folds", folds=2, **frozen | {"epochs": 1})
    train(phantoms / "list.json", tmp_path / "run", seed=1, **frozen)
    assert sum(encoded) == len(list(own_cache.glob("features/*/*.entry"))) == 120


def test_a_cohort_that_does_not_fit_the_cache_trains_to_the_same_weights(
    phantoms, frozen, runs, own_cache, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv(LIMIT_VARIABLE, "0.00005")
    train(phantoms / "list.json", tmp_path / "run", **frozen)
    assert "do not all fit" in caplog.text
    assert 40_000 < sum(entry.stat().st_size for entry in own_cache.glob("features/*/*")) <= 50_000
    assert_same_run(runs / "frozen", tmp_path / "run")


@pytest.mark.parametrize(("recipe", "cuts"), [("frozen", [2]), ("finetune", [2, 3, 4])])
def test_a_run_that_is_cut_in_any_phase_ends_in_the_same_weights(recipe, cuts, phantoms, runs, tmp_path, request):
    ids = request.getfixturevalue(recipe)
    for epoch in cuts:
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            interrupt_in_epoch(patch, epoch)
            train(phantoms / "list.json", tmp_path, **ids)
    train(phantoms / "list.json", tmp_path, **ids)
    assert_same_run(runs / recipe, tmp_path)


def test_finetune_begins_as_the_default_does_and_then_trains_the_backbone(runs, finetune):
    def results(run):
        return [(row["train_loss"], row["val_loss"], row["val_auc"]) for row in history(run)]

    assert results(runs / "finetune")[:2] == results(runs / "frozen")
    last = torch.load(runs / "finetune" / "models" / "latest.pt")["network"]
    first = first_network(runs / "finetune", finetune).coarse.named_parameters(prefix="coarse")
    assert [name for name, weight in first if torch.equal(weight, last[name])] == []


@pytest.mark.parametrize("best", [2, 4])
def test_finetune_keeps_the_phase_that_validates_better(best, phantoms, finetune, tmp_path, monkeypatch):
    aucs = iter(0.9 if epoch == best else 0.6 for epoch in range(1, 5))
    monkeypatch.setattr(ValidationScores, "roc_auc", lambda scores: scores.loss(lambda *_: torch.tensor(next(aucs))))
    assert train(phantoms / "list.json", tmp_path, **finetune).outcome.best_epoch == best
    assert all(unchanged(first_network(tmp_path, finetune).coarse, load_network(tmp_path).coarse)) == (best == 2)


@pytest.mark.parametrize("preset", ["default", "finetune"])
def test_random_weights_are_not_frozen_and_a_model_that_was_trained_whole_is_tuned_whole(
    preset, phantoms, encoded, tmp_path
):
    whole = train(phantoms / "list.json", tmp_path / "whole", preset=preset, **TINY)
    tuned = train(phantoms / "list.json", tmp_path / "tuned", preset=preset, start_from=tmp_path / "whole", epochs=2)
    assert (whole.recipe.frozen_epochs, tuned.recipe.frozen_epochs, encoded) == (0, 0, [])
    before, after = (load_network(tmp_path / run).coarse.parameters() for run in ("whole", "tuned"))
    assert not all(map(torch.equal, before, after))


def test_a_frozen_model_stays_frozen_when_it_is_tuned(phantoms, runs, tmp_path):
    assert train(phantoms / "list.json", tmp_path, start_from=runs / "frozen", epochs=1).recipe.frozen
    before, after = load_network(runs / "frozen"), load_network(tmp_path)
    assert all(unchanged(before.coarse, after.coarse)) and not all(unchanged(before.finder, after.finder))


@pytest.mark.parametrize("frozen_epochs", [1, 0])
def test_augment_has_an_effect_in_both_phases(frozen_epochs, phantoms, frozen, tmp_path):
    # With no dropout, other random numbers alone would change nothing.
    ids = frozen | {"epochs": 1, "frozen_epochs": frozen_epochs, "dropout": 0, "view_dropout": 0}
    for augment in (True, False):
        train(phantoms / "list.json", tmp_path / str(augment), augment=augment, **ids)
    assert history(tmp_path / "True")[0]["train_loss"] != history(tmp_path / "False")[0]["train_loss"]
