"""Errors that a user can act on. The command line prints them without a traceback."""

from collections.abc import Iterable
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
