"""The baseline: the same network and image size from stock MONAI parts, in float32 with three-channel images."""

import csv
import sys
import time
from pathlib import Path

import torch
from ignite.engine import Events
from monai import transforms
from monai.data import DataLoader, Dataset
from monai.engines import SupervisedEvaluator, SupervisedTrainer
from monai.handlers import ValidationHandler
from monai.losses import FocalLoss
from monai.networks.nets import resnet18
from torch import nn

from benchmarks.inputs import pairs

VIEWS = ("CC", "MLO")
SIZE = (800, 800)


class StockNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        net = resnet18(spatial_dims=2, conv1_t_stride=2, bias_downsample=False, num_classes=2)
        self.coarse = nn.Sequential(net.conv1, net.bn1, net.act, net.maxpool, net.layer1, net.layer2)
        self.fusion = nn.Sequential(nn.Conv2d(256, 128, 1, bias=False), nn.BatchNorm2d(128), nn.ReLU())
        self.fine = nn.Sequential(net.layer3, net.layer4, net.avgpool, nn.Flatten(), net.fc)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        cc, mlo = (self.coarse(view.repeat(1, 3, 1, 1)) for view in image.split(1, dim=1))
        return self.fine(self.fusion(torch.cat([cc, mlo], dim=1)) + mlo)


def loader_transform(suffix: str) -> transforms.Compose:
    return transforms.Compose(
        [
            transforms.LoadImaged(
                VIEWS, reader="PydicomReader" if suffix == ".dcm" else None, ensure_channel_first=True
            ),
            transforms.ScaleIntensityd(VIEWS),
            transforms.Resized(VIEWS, SIZE),
            transforms.ConcatItemsd(VIEWS, "image"),
            transforms.SelectItemsd("image"),
        ]
    )


def predict(images: Path, out: Path, *, workers: int) -> None:
    breasts, network = pairs(images), StockNetwork().eval()
    loader = DataLoader(Dataset(breasts, loader_transform(Path(breasts[0]["CC"]).suffix)), num_workers=workers)
    with out.open("w", newline="") as stream, torch.no_grad():
        scores = (network(batch["image"].as_tensor()).softmax(1)[0, 1].item() for batch in loader)
        csv.writer(stream).writerows((breast["CC"], score) for breast, score in zip(breasts, scores, strict=True))


def epoch_seconds(*, training: int, validation: int, batch_size: int) -> float:
    """The second epoch, with validation, on tensors that are already in memory."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    network, amp = StockNetwork().to(device), device.type == "cuda"
    batch = {"image": torch.rand(batch_size, 2, *SIZE), "label": torch.randint(2, (batch_size, 1))}
    single = {key: value[: batch_size if amp else 1] for key, value in batch.items()}
    evaluator = SupervisedEvaluator(
        device, [single] * (validation // len(single["label"])), network, amp=amp, decollate=False
    )
    trainer = SupervisedTrainer(
        device,
        2,
        [batch] * (training // batch_size),
        network,
        torch.optim.AdamW(network.parameters()),
        FocalLoss(use_softmax=True, to_onehot_y=True),
        train_handlers=[ValidationHandler(1, evaluator)],
        amp=amp,
        decollate=False,
    )
    ends = []
    trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: ends.append(time.perf_counter()))
    trainer.run()
    return ends[1] - ends[0]


if __name__ == "__main__":
    predict(Path(sys.argv[1]), Path(sys.argv[2]), workers=int(sys.argv[3]))
