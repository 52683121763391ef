"""The task: which classes a breast can have. Data lists, models and reports all carry one."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from monai_mvfusion.errors import InputError

MAX_CLASSES = 12
SCORE_KEYS = ("probability", "prediction", "probabilities")
# A name goes into column names, DICOM codes and charts. It starts with a letter or digit, so it is never a formula.
_NAME = re.compile(r"[^\W_]([\w .+:/%-]{0,30}[\w+%])?")


@dataclass(frozen=True)
class Task:
    """Classes in order, lowest first. A label is a place in `classes`, and of two classes the second is positive.

    Example:
        >>> Task.parse("A,B,C,D").describe([0, 3, 3])
        '1 A, 0 B, 0 C and 2 D'
    """

    classes: tuple[str, ...] = ("benign", "suspicious")

    def __post_init__(self) -> None:
        distinct = {name.casefold() for name in self.classes}
        if not 2 <= len(distinct) == len(self.classes) <= MAX_CLASSES:
            raise InputError(
                f"A task needs 2 to {MAX_CLASSES} different classes, lowest first, as in --classes A,B,C,D; "
                f"got {', '.join(self.classes) or 'none'}."
            )
        for name in self.classes:
            if not _NAME.fullmatch(name) or name.casefold() in ("skip", "none"):
                raise InputError(
                    f"A class cannot be called {name!r}. Use up to 32 letters, digits, spaces and . + : / % -, "
                    "starting with a letter or digit, and neither 'skip' nor 'none'."
                )

    @classmethod
    def parse(cls, names: str | Iterable[object]) -> Self:
        """From "A,B,C,D", or from a list of names."""
        return cls(tuple(str(name).strip() for name in (names.split(",") if isinstance(names, str) else names)))

    @property
    def binary(self) -> bool:
        return len(self.classes) == 2

    @property
    def labels(self) -> range:
        return range(len(self.classes))

    @property
    def positive(self) -> str:
        """The second of two classes, or the highest of more."""
        return self.classes[-1]

    @property
    def two_classes(self) -> str:
        """The least that training or calibration needs, for a message."""
        return "both classes" if self.binary else "two or more classes"

    def count(self, labels: Iterable[int | None]) -> dict[str, int]:
        """How many of `labels` each class has."""
        given = list(labels)
        return {name: given.count(label) for label, name in enumerate(self.classes)}

    def describe(self, labels: Iterable[int | None]) -> str:
        """The same counts, for a message."""
        *first, last = (f"{count} {name}" for name, count in self.count(labels).items())
        return f"{', '.join(first)} and {last}"

    def require_same(self, other: "Task", *, whose: str) -> None:
        """Refuse labels of the task `other` for a model of this one, in which the same numbers mean other things."""
        if [name.casefold() for name in other.classes] != [name.casefold() for name in self.classes]:
            raise InputError(
                f"The model tells {self} apart, but the labels of {whose} are {other}. "
                f"Make the list again with: mvfusion index --classes '{','.join(self.classes)}'"
            )

    def checked_prevalence(self, prevalence: object) -> float | None:
        """The value of --prevalence, if it is given."""
        if prevalence is None:
            return None
        if not self.binary:
            raise InputError(f"--prevalence needs two classes, and this task has {self}.")
        if not isinstance(prevalence, float) or not 0 < prevalence < 1:
            raise InputError(f"--prevalence cannot be {prevalence!r}. Give a share, such as 0.005 for 5 in 1,000.")
        return prevalence

    def score(self, probabilities: Sequence[float], thresholds: Sequence[float]) -> dict[str, Any]:
        """What a scored breast holds, from the probability of each class.

        `prediction` is the number of `thresholds` that its `grade` reaches. With two classes, `probability` is the
        second one's. With more it is the predicted one's, and `probabilities` has them all by name.
        """
        expected = sum(label * probability for label, probability in enumerate(probabilities))
        prediction = sum(expected >= threshold for threshold in thresholds)
        if self.binary:
            return {"probability": probabilities[1], "prediction": prediction}
        by_name = dict(zip(self.classes, probabilities, strict=True))
        return {"probability": probabilities[prediction], "prediction": prediction, "probabilities": by_name}

    def __str__(self) -> str:
        return f"{', '.join(self.classes[:-1])} and {self.positive}"


DEFAULT_TASK = Task()


def class_probabilities(breast: Mapping[str, Any], suffix: str = "") -> list[float]:
    """A scored breast's probability of each class. The suffix "_CC" or "_MLO" gives those from one view."""
    if by_name := breast.get(f"probabilities{suffix}"):
        return list(by_name.values())
    return [1 - breast[f"probability{suffix}"], breast[f"probability{suffix}"]]


def grade(breast: Mapping[str, Any]) -> float:
    """A scored breast's expected label. With two classes that is the probability of the second."""
    return sum(label * probability for label, probability in enumerate(class_probabilities(breast)))
