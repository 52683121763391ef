"""models/settings.json: all that is needed to use a model's weights, as plain, validated data with no path or ID."""

from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from monai_mvfusion import __version__
from monai_mvfusion.errors import InputError, suggest
from monai_mvfusion.files import read_json
from monai_mvfusion.imaging import PREPROCESSING_VERSION
from monai_mvfusion.networks import AGGREGATIONS, BACKBONES, FUSION_POINTS, POOLINGS, SKIPS

FORMAT = 1
DEMO_NOTE = "DEMONSTRATION: trained on phantoms, meaningless for patients"


def one_of(*options: str) -> AfterValidator:
    def check(value: str) -> str:
        if value not in options:
            raise ValueError(suggest(value, options))
        return value

    return AfterValidator(check)


# Strict numbers, because a flag typed without its value arrives as True.
Count = Annotated[int, Field(strict=True, ge=1)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Side = Annotated[Count, Field(ge=32, le=8192)]
Word = Annotated[str, Field(pattern=r"^[\w .+:-]{1,80}$")]


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Network(Part):
    backbone: Annotated[str, one_of(*BACKBONES)]
    fusion_point: Annotated[str, one_of(*FUSION_POINTS)]
    aggregation: Annotated[str, one_of(*AGGREGATIONS)]
    skip: Annotated[str, one_of(*SKIPS)]
    examined_view: Annotated[str, one_of("CC", "MLO")]
    num_classes: Literal[2]
    pooling: Annotated[str, one_of(*POOLINGS)]
    dropout: Annotated[Number, Field(ge=0, lt=1)]
    skip_gain: Annotated[Number, Field(gt=0)]


class Preprocessing(Part):
    image_size: tuple[Side, Side]
    crop: bool
    version: Count = PREPROCESSING_VERSION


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
    first_weights: Word = "imagenet"  # or "random", or the hash of a file


class Outcome(Part):
    """The epoch that was kept. The calibration is a record: it is already folded into the weights."""

    finished: bool
    best_epoch: Count
    validation_auc: Number
    validation_loss: Number
    calibration_slope: Number
    calibration_intercept: Number
    bf16_margin_error: Annotated[Number, Field(ge=0)] | None = None  # without it, scoring stays in float32
    recalibrated_on: Count | None = None  # breasts, after `mvfusion calibrate`


def installed_versions() -> dict[str, str]:
    return {"monai-mvfusion": __version__} | {name: version(name) for name in ("monai", "torch", "numpy", "pydicom")}


class Settings(Part):
    format: Literal[1] = 1
    network: Network
    preprocessing: Preprocessing
    recipe: Recipe
    class_names: tuple[Word, Word] = ("benign", "suspicious")
    threshold: Annotated[Number, Field(ge=0, le=1)] = 0.5
    demo: bool = False
    edited: bool = False  # the training's configs were not the package's, so `recipe` is not the whole of it
    outcome: Outcome | None = None
    versions: dict[Word, Word] = Field(default_factory=installed_versions)

    @classmethod
    def from_ids(cls, **parts: Any) -> Self:
        """From the values in a config, where a mistake is named by its option."""
        settings = checked(cls, parts)
        if 0 < settings.recipe.focal_gamma < 1:
            raise InputError("--focal_gamma must be 0, or 1 and above: in between, the gradient is not finite.")
        return settings

    @classmethod
    def read(cls, path: Path) -> Self:
        data = read_json(path)
        if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
            raise InputError(f"{path} has format {data['format']}, from a later monai-mvfusion. Upgrade the package.")
        settings = checked(cls, data, where=f"{path}: ")
        if settings.preprocessing.version > PREPROCESSING_VERSION:
            raise InputError(f"{path} needs the preprocessing of a later monai-mvfusion. Upgrade the package.")
        return settings

    def changed(self, **parts: Any) -> Self:
        """A copy in which a dict changes some fields of a part, and any other value replaces it."""
        data = self.model_dump()
        merged = {key: (data[key] or {}) | new if isinstance(new, dict) else new for key, new in parts.items()}
        return checked(type(self), data | merged)

    def choices(self) -> dict[str, Any]:
        """What the user chose, by config ID."""
        return self.network.model_dump() | self.preprocessing.model_dump() | self.recipe.model_dump()

    def differences(self, wanted: "Settings") -> Iterator[str]:
        stored = self.choices()
        for name, value in wanted.choices().items():
            if stored[name] != value:
                yield f"{name} was {stored[name]} and is now {value}"


def checked(kind: Any, value: Any, *, name: str = "", where: str = "--") -> Any:
    """`value` as a `kind`, or an error that names the option or field."""
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]
        field = name or next((part for part in reversed(problem["loc"]) if isinstance(part, str)), "the content")
        reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if field == "image_size":
            reason = "Give a height and a width between 32 and 8192, such as 1024,512"
        elif problem["type"] == "missing":
            raise InputError(f"{where}{field} is missing.") from None
        raise InputError(
            f"{where}{field} cannot be {problem['input']!r}. {reason}{'.' * (reason[-1] != '?')}"
        ) from None
