"""A trained model through the commands and `load_network`."""

import pytest
import torch

from monai_mvfusion import MultiViewFusionNet, load_network, load_transform
from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.workflows import Predictor, export, train, verify


def probability_by_hand(model, breast):
    return load_network(model)(load_transform(model)(breast)["image"].as_tensor()[None]).softmax(dim=1)[0, 1].item()


def test_load_network_scores_as_predict_does_and_another_network_refuses_the_weights(trained_run, phantoms):
    breast = load_datalist(phantoms / "list.json").resolved("test")[0]
    with Predictor(trained_run, precision="fp32") as predictor:
        (scored,) = predictor.score([breast])
        other = MultiViewFusionNet.blank(**predictor.settings.network.model_dump() | {"examined_view": "CC"})
    assert probability_by_hand(trained_run, breast) == pytest.approx(scored["probability"], abs=1e-4)
    with pytest.raises(RuntimeError, match="examined_view=MLO, not CC"):
        other.load_state_dict(torch.load(trained_run / "models" / "model.pt"))


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["test_vit", "test_convnext", "test_efficientnet"])
def test_each_family_is_trained_exported_and_explained(backbone, phantoms, tmp_path):
    ids = {"backbone": backbone, "blocks": 3, "skip_air": True, "pretrained": False, "image_size": [70, 40]}
    train(phantoms / "list.json", tmp_path / "run", epochs=1, **ids)
    exported = export(tmp_path / "run", out=tmp_path / "model.zip")
    verify(exported)
    breast = load_datalist(phantoms / "list.json").resolved("test")[0]
    with Predictor(exported, precision="fp32") as predictor:
        (scored,) = predictor.score([breast])
        assert len(predictor.explain(scored, tmp_path)) == 2
    assert probability_by_hand(exported, breast) == pytest.approx(scored["probability"], abs=1e-4)
