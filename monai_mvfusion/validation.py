"""Check values with pydantic, and complain in the user's terms."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from monai_mvfusion.errors import InputError, flag, suggest

# Strict numbers, because a flag typed without its value arrives as True.
Count = Annotated[int, Field(strict=True, ge=1)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def one_of(*options: str) -> AfterValidator:
    def check(value: str) -> str:
        if value not in options:
            raise ValueError(suggest(value, options))
        return value

    return AfterValidator(check)


def checked(kind: Any, value: Any, *, name: str = "", where: str | None = None) -> Any:
    """`value` as a `kind`, or an error that names the option or, after `where`, the field of a file."""
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]
        # In a union the place ends in the type that was tried, such as "constrained-float".
        fields = [part for part in map(str, problem["loc"]) if part.isidentifier() and part != "float"]
        field = name or (fields[-1] if fields else "the content")
        shown = flag(field) if where is None else where + field
        reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if field == "image_size":
            reason = "Give a height and a width between 32 and 8192, such as 1024,512"
        elif problem["type"] == "missing":
            raise InputError(f"{shown} is missing.") from None
        raise InputError(f"{shown} cannot be {problem['input']!r}. {reason}{'.' * (reason[-1] != '?')}") from None
