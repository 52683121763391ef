"""A trained model: a run, an exported zip or the starter. Only its settings and weights are taken from it."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import shorten
from zipfile import ZipFile

import torch

from monai_mvfusion.configs import configs_for, copy_bundle
from monai_mvfusion.errors import InputError
from monai_mvfusion.evaluation.calibration import Calibration
from monai_mvfusion.files import StrPath, write_bytes, write_text
from monai_mvfusion.networks import AnyNetwork, FoldEnsemble, MultiViewFusionNet
from monai_mvfusion.networks.backbones.pretrained import read_weights
from monai_mvfusion.runs.advice import model_advice
from monai_mvfusion.runs.archive import unpack, verify_checksums
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.seen import Seen
from monai_mvfusion.runs.settings import DEMO_NOTE, STARTER_NOTE, Settings
from monai_mvfusion.runs.starter import STARTER, Starter, model_source, starters_marks
from monai_mvfusion.runs.swap import draft_folder, files_in, swap
from monai_mvfusion.task import DEFAULT_TASK
from monai_mvfusion.transforms import LoadViewPaird


@dataclass(frozen=True)
class Model:
    folder: RunFolder
    settings: Settings
    configs: Path  # the ones to run: the package's, or trusted edited ones

    @property
    def seen(self) -> Seen:
        return seen_by(self.folder, self.settings)

    def network(self) -> AnyNetwork:
        """The calibrated network, in float32 on the CPU."""
        network = self.settings.blank_network()
        load_weights(network, self.folder.weights)
        return network.eval()

    def single_network(self) -> MultiViewFusionNet:
        """The network or, of a cross-validation, its first fold: what a training can start from."""
        network = self.network()
        return network.first_fold() if isinstance(network, FoldEnsemble) else network


@contextmanager
def open_model(source: StrPath, *, trust: bool = False) -> Iterator[Model]:
    """Open a run, an exported zip, an unpacked one, or the word `starter`.

    A zip or the starter lies in a temporary folder while it is open.
    """
    source = model_source(source)
    with ExitStack() as stack:

        def scratch() -> Path:
            return Path(stack.enter_context(TemporaryDirectory(prefix="mvfusion-")))

        if source == STARTER:
            root = _assemble_starter(scratch() / STARTER)
        else:
            source = Path(source).absolute()
            if not source.exists():
                raise InputError(f"{source}: no such run or exported zip.")
            root = unpack(source, scratch()) if source.is_file() else source
        folder = RunFolder(root)
        configs = configs_for(root, trust=trust, shown_as=source)
        verify_checksums(root, shown_as=source)
        yield Model(folder, trained_settings(root, shown_as=source), configs)


def _assemble_starter(root: Path) -> Path:
    starter, folder = Starter.included(), RunFolder(root)
    save_tensors(folder.weights, dict(starter.weights()))
    write_text(folder.settings, starter.settings.model_dump_json(indent=1))
    return root


def model_settings(source: StrPath, *, trust: bool = False) -> Settings:
    """The settings of what `open_model` takes. The starter's need no backbone."""
    if model_source(source) == STARTER:
        return Starter.included().settings
    with open_model(source, trust=trust) as opened:
        return opened.settings


def seen_by(folder: RunFolder, settings: Settings) -> Seen:
    """Whom a model has seen. An export lists nobody, but its settings say which starter's patients it knows."""
    knows_no_others = settings.starter_note == STARTER_NOTE
    return (Seen() if knows_no_others else Seen.read(folder.seen)).plus_marks(starters_marks(settings.starter))


def load_network(model: StrPath, *, trust: bool = False) -> AnyNetwork:
    """The network of a run, a `crossval` folder, an exported zip or "starter": in evaluation mode, float32, on the CPU.

    It takes `[B, 2, H, W]` from `LoadViewPaird`, with the `preprocessing` in the model's settings.json, and gives
    logits whose softmax is the calibrated probability.

    Args:
        trust: accept a bundle whose configs were edited. They are not run.
    """
    with open_model(model, trust=trust) as opened:
        return opened.network()


def load_transform(model: StrPath, *, trust: bool = False) -> LoadViewPaird:
    """The `LoadViewPaird` with the image size and the crop that a model was trained with.

    >>> image = load_transform("run")({"CC": "cc.dcm", "MLO": "mlo.dcm"})["image"]
    >>> logits = load_network("run")(image[None])
    """
    return model_settings(model, trust=trust).preprocessing.transform()


def trained_settings(root: StrPath, *, shown_as: object = None) -> Settings:
    folder = RunFolder(Path(root))
    if not (folder.settings.is_file() and folder.weights.is_file()):
        if RunFolder(folder.root / "fold-1").settings.is_file():
            raise InputError(
                f"{shown_as or root} is a cross-validation that did not finish, or is from before 0.3.0. Run the same "
                "`mvfusion crossval` command again: it keeps the trained folds, and joins them into one model."
            )
        raise InputError(
            f"{shown_as or root} holds no trained model: models/model.pt and models/settings.json are needed. "
            "Train one with: mvfusion train LIST.json --out RUN"
        )
    return Settings.read(folder.settings)


def cautions(settings: Settings) -> list[str]:
    """What anyone who uses this model's scores must be told."""
    notes = [f"{DEMO_NOTE}."] if settings.demo else []
    if settings.starter_note:
        notes.append(f"{settings.starter_note}.")
    if settings.outcome and not settings.outcome.finished:
        notes.append("Training has not finished: these are the best weights so far.")
    if outcome := settings.outcome:
        notes += model_advice(outcome.validation_auc, too_few_for_threshold=outcome.too_few_for_threshold)
    return notes


def check_undamaged(path: Path) -> None:
    """A PyTorch file is a zip with a checksum for each tensor, but `torch.load` reads it without looking at them."""
    try:
        with ZipFile(path) as zipped:
            damaged = zipped.testzip()
    except Exception as error:  # a damaged file fails in as many ways as it has bytes
        raise InputError(f"{path} is damaged: it is cut short, or is not a PyTorch file.") from error
    if damaged:
        raise InputError(f"{path} is damaged: a tensor does not match its checksum.")


def load_weights(network: torch.nn.Module, path: Path) -> None:
    weights = read_weights(path)
    check_undamaged(path)
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        cause = shorten(str(error), 300)
        raise InputError(f"{path} does not fit the network that settings.json describes. {cause}") from error
    if not all(value.isfinite().all() for value in weights.values()):
        raise InputError(f"{path} holds weights that are not finite numbers.")


def save_bundle(folder: RunFolder, configs: Path, settings: Settings) -> None:
    """Copy `configs` and the bundle's docs into `folder`, with a metadata.json that describes this model."""
    copy_bundle(configs, folder.root)
    if (file := folder.root / "configs" / "metadata.json").exists():
        write_bytes(file, metadata_for(file.read_bytes(), settings))


def metadata_for(content: bytes, settings: Settings) -> bytes:
    """A bundle's metadata.json with a model's own classes and image size."""
    metadata, task = json.loads(content), settings.task
    if task != DEFAULT_TASK:
        metadata["task"] = f"Classify a breast as one of {task} from its CC and MLO mammograms"
        metadata["label_classes"] = ", ".join(f"{label} {name}" for label, name in enumerate(task.classes))
    with suppress(LookupError):  # users may describe their bundles as they like
        inputs, outputs = (metadata["network_data_format"][part] for part in ("inputs", "outputs"))
        inputs["image"]["spatial_shape"] = settings.preprocessing.image_size
        outputs["pred"] |= {"num_channels": len(task.classes), "channel_def": dict(enumerate(task.classes))}
    return json.dumps(metadata, indent=2).encode()


def save_model(
    folder: RunFolder, weights: dict[str, torch.Tensor], calibration: Calibration, settings: Settings
) -> None:
    """Write the weights, with the calibration folded into the last layer, and their settings: both or neither."""
    weights = {name: value.detach().cpu().contiguous() for name, value in weights.items()}
    folded = calibration.fold(weights["classifier.weight"], weights["classifier.bias"])
    weights["classifier.weight"], weights["classifier.bias"] = folded
    with draft_folder(folder.root, "model") as draft:
        save_tensors(RunFolder(draft).weights, weights)
        write_text(RunFolder(draft).settings, settings.model_dump_json(indent=1))
        swap(folder.root, draft, arriving=files_in(draft))


def save_tensors(path: Path, content: object, *, private: bool = True) -> None:
    # Through memory, because PyTorch's writer reports a full disk as an obscure RuntimeError.
    buffer = BytesIO()
    torch.save(content, buffer)
    write_bytes(path, buffer.getbuffer(), private=private)
