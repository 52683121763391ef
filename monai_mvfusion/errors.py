"""Errors that a user can act on. The command line prints them without a traceback."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from os import PathLike


class InputError(ValueError):
    """A file, table or setting is wrong. The message names it and the cause."""


class ImageError(InputError):
    """One image cannot be used. Work on many images records `reason`, which holds no path, and carries on."""

    def __init__(self, path: str | PathLike[str], reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


def suggest(name: object, valid: Iterable[str]) -> str:
    """The sentence that follows a complaint about `name`: the nearest valid name, or else all of them."""
    names = list(valid)
    nearest = get_close_matches(str(name), names, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."


def flag(name: str) -> str:
    """An option as messages spell it. `mvfusion` and `python -m monai.bundle` both take hyphens."""
    return "--" + name.replace("_", "-")


def check_choice(name: str, value: object, valid: Collection[str]) -> None:
    if not isinstance(value, str) or value not in valid:
        raise InputError(f"{name} cannot be {value!r}. {suggest(value, valid)}")


def check_option(name: str, known: Collection[str]) -> None:
    if name not in known:
        raise InputError(f"There is no option {flag(name)}. {suggest(flag(name), map(flag, known))}")
