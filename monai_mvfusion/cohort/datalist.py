"""The data list: one item a breast, in MONAI's decathlon layout."""

from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from monai_mvfusion.errors import InputError, suggest
from monai_mvfusion.files import StrPath, read_json, write_json
from monai_mvfusion.task import DEFAULT_TASK, Task

FORMAT = 2
SPLIT_SECTIONS = ("training", "validation", "test")
SECTIONS = (*SPLIT_SECTIONS, "unlabelled")
VIEWS = ("CC", "MLO")
MAX_LESIONS = 32  # in one view

Item = dict[str, Any]


@dataclass
class DataList:
    """Breasts by section, with every file and table row that is in none of them.

    `unlabelled` holds whatever is outside the split: breasts with no label, and those that the audit set aside.
    `split` has the keys of `Split`, or none if the list does not say how it was split.
    """

    root: Path
    sections: dict[str, list[Item]]
    skipped: list[dict[str, str]] = field(default_factory=list)
    demo: bool = False
    unmatched_rows: list[str] = field(default_factory=list)
    task: Task = DEFAULT_TASK
    split: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.root = Path(self.root).absolute()
        _check_section_names(*self.sections)
        self.sections = {name: self.sections.get(name, []) for name in SECTIONS}

    def items(self, *sections: str) -> list[Item]:
        """The items themselves, of the named sections or of all."""
        _check_section_names(*sections)
        return [item for name in sections or SECTIONS for item in self.sections[name]]

    def resolved(self, *sections: str) -> list[Item]:
        """Copies of `items(*sections)` with absolute paths."""
        items = [deepcopy(item) for item in self.items(*sections)]
        for item in items:
            item |= {view: str(self.root / item[view]) if item[view] else None for view in VIEWS}
            for paths in item.get("spares", {}).values():
                paths[:] = [str(self.root / path) for path in paths]
        return items

    def save(self, path: StrPath) -> None:
        head = {"format": FORMAT, "root": str(self.root), "demo": self.demo, "classes": self.task.classes}
        if self.split:
            head["split"] = self.split
        write_json(path, head | self.sections | {"skipped": self.skipped, "unmatched_rows": self.unmatched_rows})


def load_datalist(path: StrPath, *, root: StrPath | None = None) -> DataList:
    """Read and check a data list. `root` replaces the one in the file, for images that have moved."""
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder, not a data list. Make one with: mvfusion index DIR --out LIST.json")
    data = read_json(path)
    if not isinstance(data, dict):
        raise InputError(f"{path} is not a data list: expected a JSON object with the sections {', '.join(SECTIONS)}.")
    try:
        checked = DataListFile.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{path} is not a valid data list: {_first_problem(error)}") from error
    task = Task.parse(checked.classes)
    for name in SECTIONS:
        for number, breast in enumerate(getattr(checked, name), start=1):
            if breast.label is not None and breast.label not in task.labels:
                raise InputError(
                    f"{path} is not a valid data list: {name}, item {number}, label: should be from 0 to "
                    f"{task.labels[-1]} for the classes {task}, found {breast.label}"
                )
    return DataList(
        task=task,
        root=Path(path).parent / checked.root if root is None else Path(root),
        sections={name: [_tidy(item) for item in data.get(name, [])] for name in SECTIONS},
        skipped=data.get("skipped", []),
        demo=checked.demo,
        unmatched_rows=checked.unmatched_rows,
        split=checked.split.model_dump() if checked.split else {},
    )


def describe(item: Item) -> str:
    """How a message names a breast."""
    study = f", study {item['study']}" if item.get("study") not in (None, "", item["patient"]) else ""
    return f"patient {item['patient']}{study}, side {item['laterality']}"


def add_flag(item: Item, flag: str) -> None:
    """Record a doubt. The text before its colon is its kind, by which the summary counts."""
    item.setdefault("flags", []).append(flag)


def _tidy(item: Item) -> Item:
    # A null label or status in a hand-written list means the same as an absent one.
    return {"study": ""} | {key: value for key, value in item.items() if value is not None or key in VIEWS}


def _check_section_names(*names: str) -> None:
    for name in names:
        if name not in SECTIONS:
            raise InputError(f"A data list has no section {name!r}. {suggest(name, SECTIONS)}")


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    place = ", ".join(f"item {part + 1}" if isinstance(part, int) else part for part in problem["loc"])
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        message = f"unknown key. {suggest(problem['loc'][-1], DataListFile.model_fields)}"
    elif not isinstance(problem["input"], dict | list):
        message += f", found {problem['input']!r}"
    others = error.error_count() - 1
    return f"{place}: {message}" + (f" (and {others} more problems)" if others else "")


def _not_empty(text: str) -> str:
    # pydantic's own length check refuses the names of files that are not UTF-8.
    if not text:
        raise ValueError("must not be empty")
    return text


def _has_an_area(box: list[float]) -> list[float]:
    if box[0] >= box[2] or box[1] >= box[3]:
        raise ValueError(f"a box is xmin, ymin, xmax, ymax, with each max above its min, not {box}")
    return box


def _names_a_task(classes: list[str]) -> list[str]:
    return list(Task.parse(classes).classes)


def _not_all_zero(shares: list[float]) -> list[float]:
    if not any(shares):
        raise ValueError("must not all be zero")
    return shares


# These models check a file on loading and are the source of data_lists/schema.json.
_Text = Annotated[str, AfterValidator(_not_empty), Field(json_schema_extra={"minLength": 1})]
_Label = Annotated[int, Field(ge=0, description="A place in `classes`, from 0.")]
_View = Literal["CC", "MLO"]
_Signature = Annotated[str, Field(pattern="^[A-Za-z0-9+/]{171}=$")]
_NotNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Box = Annotated[list[_NotNegative], Field(min_length=4, max_length=4), AfterValidator(_has_an_area)]


class Breast(BaseModel):
    """One breast at one visit."""

    model_config = ConfigDict(strict=True)

    CC: _Text | None = Field(description="Path under root; null if the view is missing.")
    MLO: _Text | None = Field(description="Path under root; null if the view is missing.")
    patient: _Text
    study: str = ""
    laterality: Literal["L", "R"]
    label: _Label | None = None
    extra: dict[str, str] = Field({}, description="Further columns of the label table, and the scanner's maker.")
    headers: dict[str, str] = Field({}, description="Scanner, age and the like, for the check for shortcuts.")
    lesions: dict[_View, list[_Box]] = Field(
        {}, description="Each view's boxes as xmin, ymin, xmax, ymax, in the pixels of the image as stored."
    )
    checksums: dict[_View, _Text] = Field({}, description="A hash of each view's file.")
    digests: dict[_View, _Text] = Field({}, description="A hash of each view's decoded pixels.")
    spares: dict[_View, list[_Text]] = Field({}, description="Paths that scoring tries if a view is unusable.")
    signatures: dict[_View, _Signature] = Field({}, description="Each view's tissue pattern, to find changed copies.")
    uids: list[str] = Field([], description="The UIDs of its study and images.")
    linked: list[str] = Field([], description="Other patient IDs that stay in one section with this one.")
    flags: list[str] = Field([], description="The audit's doubts. The breast is still used.")
    status: _Text | None = Field(None, description="Why the breast is never trained on or scored.")

    @model_validator(mode="after")
    def _has_a_view(self) -> Self:
        if not (self.CC or self.MLO or self.status):
            raise ValueError("CC and MLO are both null")
        return self


class LabelledBreast(Breast):
    """A breast in training, validation or test."""

    label: _Label


class SkippedFile(BaseModel):
    """A file that is in no item."""

    path: str
    reason: str


class Split(BaseModel):
    """How patients were given their sections, so that a later index keeps to it."""

    model_config = ConfigDict(strict=True)

    seed: int
    shares: Annotated[list[_NotNegative], Field(min_length=3, max_length=3), AfterValidator(_not_all_zero)]
    reserved: dict[str, Literal["training", "validation", "test"]] = Field(
        {}, description="The section of each patient who had one and now has no breast in it."
    )


class DataListFile(BaseModel):
    """Paired, labelled breasts for monai-mvfusion, in MONAI's decathlon layout."""

    model_config = ConfigDict(strict=True, extra="forbid", title="monai-mvfusion data list")

    format: Literal[1, 2]
    root: str = Field(".", description="The folder of the images: absolute, or relative to this file.")
    demo: bool = Field(False, description="The images are the package's phantoms.")
    classes: Annotated[list[str], AfterValidator(_names_a_task)] = Field(
        list(DEFAULT_TASK.classes), description="The classes, lowest first. Of two, the second is the positive one."
    )
    split: Split | None = None
    training: list[LabelledBreast] = []
    validation: list[LabelledBreast] = []
    test: list[LabelledBreast] = []
    unlabelled: list[Breast] = Field([], description="Breasts outside the split: with no label, or set aside.")
    skipped: list[SkippedFile] = []
    unmatched_rows: list[str] = Field([], description="Rows of the label or lesion table that match no image.")
