"""The network that inference.json runs: a trained model, made fast for this machine."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from monai_mvfusion.errors import InputError
from monai_mvfusion.evaluation.heatmaps import ViewHeatmaps
from monai_mvfusion.files import StrPath, sha256
from monai_mvfusion.inference.features import LoadFeaturesd
from monai_mvfusion.inference.int8 import Int8Network
from monai_mvfusion.inference.outputs import Outputs, Runner, examining, examining_features
from monai_mvfusion.inference.precision import Guarded
from monai_mvfusion.inference.streams import Streams
from monai_mvfusion.networks import AnyNetwork
from monai_mvfusion.networks.folded import fold
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.model import load_weights, trained_settings
from monai_mvfusion.training import Hardware
from monai_mvfusion.validation import checked


class FastNetwork(nn.Module):
    """`network` with the bundle's weights, folded for inference, in the fastest precision that keeps its answers.

    The weights are read at the first call, so that a bundle can be inspected before it is trained.
    A call returns the logits, and leaves in `last_outputs` the finder's maps and, with `embeddings`, the classifier's
    input.
    """

    def __init__(
        self,
        network: AnyNetwork,
        *,
        bundle_root: StrPath,
        hardware: Hardware,
        int8: bool = False,
        embeddings: bool = False,
    ) -> None:
        super().__init__()
        # In a tuple, or the evaluator would walk through its modules at every batch, and leave it in training mode.
        self._definition = (network,)
        self.folder, self.hardware = RunFolder(Path(bundle_root)), hardware
        self._cores = min(hardware.cores, torch.get_num_threads())
        self.precision = "int8" if checked(bool, int8, name="int8") else f"{hardware.dtype} {hardware.is_automatic}"
        self.keeps_embeddings: bool = checked(bool, embeddings, name="embeddings")
        self.last_outputs: Outputs = {}
        self._each_view = self._cached_features = False
        if self.keeps_embeddings and self.precision == "int8":
            raise InputError("--embeddings cannot be used with --int8: the quantised model does not give them.")

    @cached_property
    def plain(self) -> AnyNetwork:
        """The trained network as it is, in float32."""
        trained_settings(self.folder.root)
        (network,) = self._definition
        load_weights(network, self.folder.weights)
        self.hardware.place(network)
        return network.eval()

    @cached_property
    def has_finder(self) -> bool:
        return trained_settings(self.folder.root).network.pooling == "finder"

    @cached_property
    def map_extent(self) -> tuple[int, int]:
        return self.plain.map_extent(trained_settings(self.folder.root).preprocessing.image_size)

    @property
    def heatmaps(self) -> ViewHeatmaps:
        return ViewHeatmaps(self.plain)

    @cached_property
    def weights_digest(self) -> str:
        return sha256(self.folder.weights)

    @cached_property
    def runner(self) -> Runner:
        return self._in_streams(self._choose_runner())

    def try_int8(self, model: bytes) -> None:
        """Run a quantised model that is not yet stored."""
        self.runner = self._in_streams(Int8Network(model, cores=self._cores))

    def score_each_view(self) -> None:
        """From now on, leave each view's own logits in `last_outputs` too, if they come without more Coarse passes."""
        folds = trained_settings(self.folder.root).folds
        self._each_view = not (self.keeps_embeddings or (folds and not folds.shared_backbone))
        vars(self).pop("runner", None)

    def use_cached_features(self) -> None:
        """Take a single, frozen backbone's features from the cache, as its training did. Call this before any use."""
        self._cached_features = True

    def _in_streams(self, runner: Runner) -> Runner:
        return Streams(runner, cores=self._cores) if self.hardware.device.type == "cpu" else runner

    def _choose_runner(self) -> Runner:
        if self._cached_features:
            network: Any = self.plain.requires_grad_(False)
            load = trained_settings(self.folder.root).preprocessing.transform()
            features = LoadFeaturesd(load, network, self.hardware)
            return examining_features(network, features.of_images, each_view=self._each_view)
        if self.precision == "int8":
            return Int8Network.read(self.folder.int8, weights_digest=self.weights_digest, cores=self._cores)
        if not self.hardware.is_automatic or self.hardware.dtype == torch.float32:
            return self._folded(self.hardware.dtype)
        settings, exact = trained_settings(self.folder.root), self._folded(torch.float32)
        error = settings.outcome.bf16_margin_error if settings.outcome else None
        if error is None or self.hardware.dtype != torch.bfloat16:
            return exact
        return Guarded(self._folded(torch.bfloat16), exact, error, settings.thresholds)

    def _folded(self, dtype: torch.dtype) -> Runner:
        if self._each_view:
            return examining_features(fold(self.plain, dtype), each_view=True)
        return examining(fold(self.plain, dtype), embeddings=self.keeps_embeddings)

    def load(self) -> None:
        """Read the weights now."""
        _ = self.plain, self.weights_digest, self.runner

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        with self.hardware.full_float32():
            self.last_outputs = self.runner(image)
        return self.last_outputs["logits"]
