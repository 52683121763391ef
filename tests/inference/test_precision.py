import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from monai_mvfusion.cohort.index import build_datalist
from monai_mvfusion.inference.precision import HEADROOM, Guarded
from monai_mvfusion.inference.streams import Streams
from monai_mvfusion.workflows import Predictor, train


@given(error=st.floats(0, 1), cut=st.floats(0.01, 0.99), seed=st.integers(0, 99), classes=st.sampled_from([2, 4]))
def test_errors_within_the_headroom_change_no_decision_and_no_probability_by_a_hundredth(error, cut, seed, classes):
    torch.manual_seed(seed)
    exact = 3 * torch.randn(500, classes, dtype=torch.float64)
    noise = HEADROOM * error * torch.rand(500, classes).round()
    labels = torch.arange(classes, dtype=torch.float64)
    thresholds = labels[:-1] + cut
    guarded = Guarded(
        lambda logits: {"logits": logits + noise}, lambda logits: {"logits": logits}, error, thresholds.tolist()
    )
    got, wanted = guarded(exact)["logits"].softmax(1), exact.softmax(1)
    assert (got - wanted).abs().max() <= 0.01 + 1e-6
    assert torch.equal((got @ labels)[:, None] >= thresholds, (wanted @ labels)[:, None] >= thresholds)


def test_only_a_doubtful_case_is_scored_again_and_its_maps_are_those_of_its_score():
    def runner(mark):
        return lambda logits: {"logits": logits.clone(), "maps": torch.full((len(logits), 2, 3, 3), mark)}

    logits = torch.tensor([[0.0, -5.0], [0.0, 0.0], [0.0, 5.0]])
    assert Guarded(runner(1.0), runner(2.0), 0.1, [0.5])(logits)["maps"].mean(dim=(1, 2, 3)).tolist() == [1, 2, 1]
    clear = Guarded(runner(1.0), lambda image: pytest.fail("scored twice"), 0.1, [0.5])(logits[::2])
    assert torch.equal(clear["logits"], logits[::2])


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_real_images_stay_within_a_hundredth_of_float32(real_data, tmp_path, preset):
    datalist = build_datalist(real_data / "mcbd", labels=real_data / "mcbd" / "index.csv")
    datalist.save(tmp_path / "list.json")
    train(tmp_path / "list.json", tmp_path / "run", preset=preset, epochs=2, image_size=[192, 96])
    breasts = datalist.resolved("training", "validation", "test")
    with Predictor(tmp_path / "run") as fast, Predictor(tmp_path / "run", precision="fp32") as exact:
        for got, wanted in zip(fast.score(breasts), exact.score(breasts), strict=True):
            assert got["probability"] == pytest.approx(wanted["probability"], abs=0.01)


@pytest.mark.parametrize("cores", [1, 2, 8])
@pytest.mark.parametrize(("breasts", "side"), [(1, 8), (7, 8), (5, 600)])
def test_streams_keep_the_order_and_leave_the_callers_threads_alone(cores, breasts, side):
    image, threads = torch.rand(breasts, 2, side, side), torch.get_num_threads()
    assert torch.equal(Streams(lambda chunk: chunk[:, :, 0, 0], cores=cores)(image), image[:, :, 0, 0])
    assert torch.equal(Streams(lambda chunk: {"maps": chunk}, cores=cores)(image)["maps"], image)
    assert torch.get_num_threads() == threads
