from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ignite.engine import Engine
from monai.data import Dataset
from sklearn.metrics import f1_score, roc_auc_score

from monai_mvfusion import console
from monai_mvfusion.errors import ImageError, InputError
from monai_mvfusion.training import (
    AutocastInferer,
    Hardware,
    ScoringLoader,
    TrainingLoader,
    ValidationScores,
    WeightAverage,
    distributed,
    hardware,
)
from monai_mvfusion.training.averaging import frozen_copy


def loader_for(labels, batch_size, balance):
    dataset = Dataset([{"label": label} for label in labels])
    return TrainingLoader(dataset, batch_size=batch_size, hardware=Hardware.choose("cpu"), seed=0, balance=balance)


@given(benign=st.integers(1, 40), suspicious=st.integers(1, 9), batch_size=st.integers(1, 9))
def test_an_epoch_has_full_batches_and_every_breast_or_equal_classes(benign, suspicious, batch_size):
    labels = [0] * benign + [1] * suspicious
    plain, balanced = (loader_for(labels, batch_size, balance).order() for balance in (False, True))
    assert set(plain) == set(range(len(labels)))
    assert len(plain) == len(balanced) == -(-len(labels) // batch_size) * batch_size
    drawn = Counter(labels[index] for index in balanced)
    assert abs(drawn[0] - drawn[1]) <= 1


def test_order_changes_with_the_epoch_and_is_shared_out_among_processes(monkeypatch):
    loader = loader_for([0, 1] * 10, 4, False)
    first = loader.order()
    loader.epoch = 2
    assert loader.order() != first
    monkeypatch.setattr(distributed, "world_size", lambda: 2)
    for rank in (0, 1):
        monkeypatch.setattr(distributed, "rank", lambda rank=rank: rank)
        assert loader_for([0, 1] * 10, 4, False).order() == first[rank::2]


def test_a_batch_has_all_that_the_transform_outputs():
    def transform(item):
        if item["size"] is None:
            raise ImageError("bad.dcm", "is damaged")
        return item | {"image": torch.ones(2, 4, 4), "mask": torch.ones(item["size"], dtype=bool), "label": 1}

    def batch(*items):
        dataset = Dataset([{"label": 0} | item for item in items], transform)
        return next(iter(ScoringLoader(dataset, batch_size=3, hardware=Hardware.choose("cpu"), image_size=(4, 4))))

    got = batch({"size": None}, {"size": 2, "boxes": [[0, 0, 1, 1]]}, {"size": 2})
    assert got["image"].sum((1, 2, 3)).tolist() == [0, 32, 32]
    assert got["mask"].dtype == torch.bool and got["mask"].tolist() == [[False, False], [True, True], [True, True]]
    assert got["label"].tolist() == [0, 1, 1]
    assert got["boxes"] == [None, [[0, 0, 1, 1]], None]
    with pytest.raises(InputError, match="'mask' must be a tensor of one shape"):
        batch({"size": 2}, {"size": 3})


@pytest.mark.parametrize(("enabled", "low", "high"), [(True, 88, 94), (False, 100, 100)])
def test_the_average_trails_by_a_tenth_of_the_steps(enabled, low, high):
    source = torch.nn.Linear(1, 1)
    average = WeightAverage(source, frozen_copy(source), enabled=enabled)
    engine = Engine(lambda engine, step: torch.nn.init.constant_(source.weight, step))
    average.attach(engine)
    engine.run(range(1, 101))
    assert low <= average.network.weight.item() <= high


def test_the_average_follows_its_formula_in_weights_and_statistics_and_skips_frozen_ones():
    source = torch.nn.BatchNorm1d(1)
    source.bias.requires_grad_(False)
    average, expected = WeightAverage(source, frozen_copy(source), enabled=True), 0
    changed = source.weight, source.running_mean, source.bias
    engine = Engine(lambda engine, step: [torch.nn.init.constant_(value, step) for value in changed])
    average.attach(engine)
    engine.run(range(1, 6), max_epochs=2)
    for steps, value in enumerate([1, 2, 3, 4, 5] * 2):
        expected += (value - expected) / (1 + 0.1 * steps)
    assert [average.network.weight.item(), average.network.running_mean.item()] == pytest.approx([expected] * 2)
    assert average.network.bias.item() == 0


def test_validation_metrics_equal_scikit_learn_over_uneven_batches():
    torch.manual_seed(0)
    logits, labels = torch.randn(23, 2), torch.randint(2, (23,))
    scores, engine = ValidationScores(), Engine(lambda engine, batch: {"pred": batch[0], "label": batch[1]})
    scores.roc_auc().attach(engine, "auc")
    scores.macro_f1().attach(engine, "f1")
    assert engine.run(list(zip(logits.split(5), labels.split(5), strict=True))).metrics == pytest.approx(
        {
            "auc": roc_auc_score(labels, logits.softmax(1)[:, 1]),
            "f1": f1_score(labels, logits.argmax(1), average="macro"),
        }
    )
    with pytest.raises(InputError, match="not a finite number"):
        engine.run([(logits * torch.nan, labels)])


@pytest.mark.parametrize(("major", "dtype"), [(6, torch.float32), (7, torch.float16), (9, torch.bfloat16)])
def test_precision_follows_the_gpu(monkeypatch, major, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (major, 0))
    assert hardware._fastest_dtype(torch.device("cuda")) == dtype
    assert Hardware(torch.device("cuda"), dtype, 1).scales_gradients == (major == 7)


@pytest.mark.parametrize(("native", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_bf16_is_used_only_where_it_is_native(monkeypatch, native, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    assert AutocastInferer(Hardware.choose("cpu"))(torch.ones(1, 2), torch.nn.Linear(2, 2)).dtype == dtype


def test_a_gpu_that_pytorch_has_no_kernels_for_is_passed_over(monkeypatch, caplog):
    def fail(device):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 41)
    monkeypatch.setattr(hardware, "_run_a_kernel", fail)
    assert hardware.best_device() == torch.device("cpu")
    assert "cannot compute on cuda:41" in caplog.text


def test_synchronised_batch_norm_keeps_the_activation_that_timm_puts_in_it(monkeypatch):
    from timm.layers import BatchNormAct2d

    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.nn.parallel, "DistributedDataParallel", lambda network, **_: network)
    synchronised = distributed.parallelise(BatchNormAct2d(1), torch.device("cuda")).eval()
    assert isinstance(synchronised, torch.nn.SyncBatchNorm)
    assert synchronised(-torch.ones(1, 1, 1, 1)).item() == 0


def test_hardware_mistakes_are_named():
    with pytest.raises(InputError, match="Did you mean 'bf16'"):
        Hardware.choose("cpu", "bfl6")
    with pytest.raises(InputError, match="cuda:99 is not available"):
        Hardware.choose("cuda:99")
    with pytest.raises(InputError, match="needs torchrun"):
        distributed.parallelise(SimpleNamespace(), torch.device("cpu"))


@pytest.mark.parametrize("owned", [False, True])
def test_only_our_own_commands_tune_the_process(monkeypatch, owned):
    changes = []
    monkeypatch.setattr(console, "owns_process", owned)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setattr(torch, "set_num_threads", changes.append)
    monkeypatch.setattr(hardware.ctypes, "CDLL", lambda _: SimpleNamespace(mallopt=lambda *pair: changes.append(pair)))
    Hardware.choose("cpu")
    assert bool(changes) == torch.backends.cudnn.benchmark == owned


def test_tf32_is_off_only_while_we_work():
    with Hardware(torch.device("cuda"), torch.float32, 1).full_float32():
        assert torch.backends.cudnn.enabled and not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32
