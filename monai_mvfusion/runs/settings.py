"""models/settings.json: all that is needed to use a model's weights, as plain, validated data with no path or ID."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import AfterValidator, BeforeValidator, Field

from monai_mvfusion import __version__
from monai_mvfusion.cohort.datalist import VIEWS, Item
from monai_mvfusion.errors import InputError, flag
from monai_mvfusion.files import read_json
from monai_mvfusion.imaging import PREPROCESSING_VERSION, Crop, check_crop
from monai_mvfusion.networks import (
    AGGREGATIONS,
    FUSION_POINTS,
    POOLINGS,
    SKIPS,
    AnyNetwork,
    FoldEnsemble,
    MultiViewFusionNet,
)
from monai_mvfusion.networks.backbones import plain_name
from monai_mvfusion.task import DEFAULT_TASK, Task
from monai_mvfusion.transforms import LoadViewPaird
from monai_mvfusion.validation import Count, Number, Part, checked, one_of

FORMAT = 2
DEMO_NOTE = "DEMONSTRATION: trained on phantoms, meaningless for patients"
_FILM_MASSES = "trained on film masses, with no normal breasts or calcifications"
STARTER_NOTE = f"STARTER: {_FILM_MASSES}, so its score is a ranking and not a risk"
RECALIBRATED_STARTER_NOTE = (
    f"STARTER: {_FILM_MASSES}, then recalibrated, so its score is a ranking, and a risk only for breasts like those "
    "that it was recalibrated on"
)


Side = Annotated[Count, Field(ge=32, le=8192)]
Word = Annotated[str, Field(pattern=r"^[\w .+:-]{1,80}$")]
Hash = Annotated[str, Field(pattern=r"^[0-9a-f]{12,64}$")]


class Network(Part):
    backbone: Annotated[str, AfterValidator(plain_name)]
    fusion_point: Annotated[str, one_of(*FUSION_POINTS)]
    aggregation: Annotated[str, one_of(*AGGREGATIONS)]
    skip: Annotated[str, one_of(*SKIPS)]
    examined_view: Annotated[str, one_of(*VIEWS)]
    num_classes: Count
    pooling: Annotated[str, one_of(*POOLINGS)]
    dropout: Annotated[Number, Field(ge=0, lt=1)]
    skip_gain: Annotated[Number, Field(gt=0)]
    blocks: Count | None = None
    skip_air: bool = False
    equalise: bool = False


def _as_crop(value: object) -> Crop:
    """MONAI's command line leaves `--crop false` as text."""
    return check_crop({"true": True, "false": False}.get(str(value).lower(), value))


class Preprocessing(Part):
    image_size: tuple[Side, Side]
    crop: Annotated[Crop, BeforeValidator(_as_crop)]
    version: Count = PREPROCESSING_VERSION  # a record: later versions only correct wrong input, for every model

    def transform(self, cache: Literal["off", "read", "write"] = "off") -> LoadViewPaird:
        return LoadViewPaird(self.image_size, crop=self.crop, cache=cache)

    def load(self, breast: Item) -> torch.Tensor:
        """One breast as the network sees it, `[2, H, W]`."""
        return self.transform("read")(breast)["image"].as_tensor()


class Recipe(Part):
    preset: Word
    epochs: Annotated[Count, Field(le=100_000)]
    batch_size: Annotated[Count, Field(le=4096)]
    seed: Annotated[int, Field(strict=True, ge=0, lt=2**32)]
    learning_rate: Annotated[Number, Field(gt=0)]
    weight_decay: Annotated[Number, Field(ge=0)]
    focal_gamma: Annotated[Number, Field(ge=0, le=10)]
    focal_alpha: Annotated[Number, Field(gt=0, lt=1)] | None
    balance: bool
    augment: bool
    view_dropout: Annotated[Number, Field(ge=0, le=1)]
    average_weights: bool
    sensitivity: Annotated[Number, Field(gt=0, le=1)] | None
    specificity: Annotated[Number, Field(gt=0, le=1)] | None = None
    frozen_epochs: Annotated[int, Field(strict=True, ge=0)] = 0
    backbone_rate: Annotated[Number, Field(gt=0)] | None = None  # None is `learning_rate`
    finder_rate: Annotated[Number, Field(gt=0)] | None = None  # likewise
    keep: Annotated[str, one_of("best", "last")] = "best"
    starter: bool = False  # what was asked for; `Settings.starter` has what happened
    first_weights: Word = "imagenet"  # or "random", or the hash of a file

    @property
    def frozen(self) -> bool:
        """Whether the Coarse part keeps its first weights through all epochs."""
        return self.frozen_epochs >= self.epochs

    @property
    def validation_interval(self) -> int:
        """In epochs. A frozen epoch is so short that validating it, only to keep a later one, would add much."""
        return self.epochs if self.frozen and self.keep == "last" else 1

    @property
    def single_views(self) -> bool:
        """Whether the model learns, and so may score, a breast with one view."""
        return self.view_dropout > 0


class Outcome(Part):
    """The epoch that was kept. The calibration is a record: it is already folded into the weights."""

    finished: bool
    best_epoch: Count
    validation_auc: Number
    validation_loss: Number
    calibration_slope: Number
    calibration_intercept: Number | tuple[Number, ...]
    prevalence: Annotated[Number, Field(gt=0, lt=1)] | None = None  # the positive share that probabilities follow
    too_few_for_threshold: bool = False  # see `needed_for_threshold`
    bf16_margin_error: Annotated[Number, Field(ge=0)] | None = None  # without it, scoring stays in float32
    recalibrated_on: Count | None = None  # breasts, after `mvfusion calibrate`


class Folds(Part):
    """The model is the mean of a cross-validation's folds, and its `Outcome` is that of their out-of-fold scores."""

    count: Annotated[Count, Field(ge=2, le=1000)]
    shared_backbone: bool


class StarterRecord(Part):
    """Which starter a model is, or began from however indirectly. Each release may include another."""

    name: Hash  # of its head
    patients: Hash  # names the package's list of those that it has seen
    backbone_sha256: Hash  # of the hub's file
    itself: bool  # the model is that starter, recalibrated at most


def installed_versions() -> dict[str, str]:
    return {"monai-mvfusion": __version__} | {name: version(name) for name in ("monai", "torch", "numpy", "pydicom")}


class Settings(Part):
    format: Literal[1, 2] = 2
    network: Network
    preprocessing: Preprocessing
    recipe: Recipe
    class_names: tuple[str, ...] = DEFAULT_TASK.classes
    # With more than two classes, one between each class and the next: see `Task.score`.
    threshold: Annotated[Number, Field(ge=0, le=1)] | tuple[Number, ...] = 0.5
    demo: bool = False
    edited: bool = False  # the training's configs were not the package's, so `recipe` is not the whole of it
    outcome: Outcome | None = None
    folds: Folds | None = None
    starter: StarterRecord | None = None
    versions: dict[Word, Word] = Field(default_factory=installed_versions)

    @property
    def task(self) -> Task:
        return Task(self.class_names)

    @property
    def starter_note(self) -> str | None:
        """What goes with every score of the starter itself. A model that was trained on from it has none."""
        if not (self.starter and self.starter.itself):
            return None
        return RECALIBRATED_STARTER_NOTE if self.outcome and self.outcome.recalibrated_on else STARTER_NOTE

    @property
    def thresholds(self) -> tuple[float, ...]:
        return self.threshold if isinstance(self.threshold, tuple) else (self.threshold,)

    @property
    def threshold_text(self) -> str:
        """As in "threshold 0.412", for a message."""
        numbers = ", ".join(f"{threshold:.3f}" for threshold in self.thresholds)
        return f"threshold {numbers}" if self.task.binary else f"thresholds {numbers}"

    @classmethod
    def from_ids(cls, **parts: Any) -> Self:
        """From the values in a config, where a mistake is named by its option."""
        settings = checked(cls, parts)
        if 0 < settings.recipe.focal_gamma < 1:
            raise InputError("--focal-gamma must be 0, or 1 and above: in between, the gradient is not finite.")
        if settings.network.num_classes != len(settings.class_names):
            raise InputError("--num-classes follows the data list. Name the classes with: mvfusion index --classes")
        return settings.for_task(settings.task)

    @classmethod
    def read(cls, path: Path) -> Self:
        data = read_json(path)
        if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
            raise InputError(f"{path} has format {data['format']}, from a later monai-mvfusion. Upgrade the package.")
        settings = checked(cls, data, where=f"{path}: ")
        if settings.preprocessing.version > PREPROCESSING_VERSION:
            raise InputError(f"{path} needs the preprocessing of a later monai-mvfusion. Upgrade the package.")
        if not len(settings.task.classes) == settings.network.num_classes == len(settings.thresholds) + 1:
            raise InputError(f"{path}: class_names, num_classes and threshold do not fit each other.")
        return settings

    def blank_network(self) -> AnyNetwork:
        """The network that the model's weights fit. It is of use only once they are loaded."""
        arguments = self.network.model_dump()
        if not self.folds:
            return MultiViewFusionNet.blank(**arguments)
        networks = (MultiViewFusionNet.blank(**arguments) for _ in range(self.folds.count))
        return FoldEnsemble(networks, shared_backbone=self.folds.shared_backbone)

    def build_network(self, **arguments: Any) -> AnyNetwork:
        """For train.json, where `monai.bundle.load` also looks for the network of a cross-validation's model."""
        return self.blank_network() if self.folds else MultiViewFusionNet(**arguments)

    def for_task(self, task: Task) -> Self:
        """A copy for a data list's classes, if the recipe makes sense for them."""
        recipe = self.recipe
        if recipe.sensitivity and recipe.specificity:
            raise InputError("One threshold cannot serve both --sensitivity and --specificity. Give one of them.")
        for name in ("sensitivity", "specificity", "focal_alpha"):
            if getattr(recipe, name) and not task.binary:
                raise InputError(f"{flag(name)} needs two classes, and this task has {task}.")
        if task == self.task:
            return self
        sized = self.changed(class_names=task.classes, network={"num_classes": len(task.classes)})
        return sized.with_thresholds([label - 0.5 for label in task.labels[1:]])

    def with_thresholds(self, thresholds: Sequence[float]) -> Self:
        return self.changed(threshold=thresholds[0] if self.task.binary else tuple(thresholds))

    def changed(self, **parts: Any) -> Self:
        """A copy in which a dict changes some fields of a part, and any other value replaces it. In today's format."""
        data = self.model_dump()
        merged = {key: (data[key] or {}) | new if isinstance(new, dict) else new for key, new in parts.items()}
        return checked(type(self), data | merged | {"format": FORMAT})

    def choices(self) -> dict[str, Any]:
        """What the user chose, by config ID."""
        return self.network.model_dump() | self.preprocessing.model_dump(exclude={"version"}) | self.recipe.model_dump()

    def differences(self, wanted: "Settings") -> Iterator[str]:
        if self.task != wanted.task:
            yield f"the classes were {self.task} and are now {wanted.task}"
        if self.folds and not wanted.folds:
            yield "it is a cross-validation"
        if bool(self.starter) != bool(wanted.starter):
            yield f"it {'began' if self.starter else 'did not begin'} from the starter"
        stored = self.choices()
        for name, value in wanted.choices().items():
            if stored[name] != value:
                yield f"{name} was {stored[name]} and is now {value}"
