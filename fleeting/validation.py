"""Helpers for checking values with pydantic, and for reporting a bad value in one line."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from numbers import Integral, Real
from typing import Annotated, Any, TypeVar

from pydantic import PlainValidator, ValidationError, ValidationInfo

from fleeting.errors import FleetingError

T = TypeVar("T")


class InvalidFieldError(FleetingError):
    """A field is missing or has a bad value. `field` is its top-level key, or "" if no one field is at fault."""

    field = ""


@contextmanager
def translate_validation_errors() -> Iterator[None]:
    """Turn pydantic's `ValidationError` into a one-line `InvalidFieldError` about the first bad field.

    If a validator raised a `FleetingError`, its message is passed on unchanged.
    """
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        location = [str(part) for part in first["loc"]]
        cause = first.get("ctx", {}).get("error")
        if isinstance(cause, FleetingError):
            message = str(cause)
        elif first["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
            message = f"{'.'.join(location)} is not a known name."
        else:
            message = f"{'.'.join(location)} is missing or wrong."
        translated = InvalidFieldError(message)
        if location:
            translated.field = location[0]
        raise translated from None


def one_line_errors(cls: type[T]) -> type[T]:
    """Make the constructor of a pydantic dataclass raise `InvalidFieldError` in place of `ValidationError`."""
    validate = cls.__init__

    @wraps(validate)
    def init(self: T, /, *args: Any, **kwargs: Any) -> None:
        with translate_validation_errors():
            validate(self, *args, **kwargs)

    cls.__init__ = init  # type: ignore[assignment]
    return cls


def as_number(value: object) -> float | None:
    """Return a Python or NumPy number as a plain int or float. Return None for anything else, even a bool."""
    if isinstance(value, bool):
        return None
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return float(value)
    return None


def number_between(low: float, high: float) -> PlainValidator:
    """Return a validator that accepts a number from `low` to `high` inclusive. An int stays an int."""
    shown_high = f"{high:,.0f}" if high >= 10_000 else f"{high:g}"

    def validate(value: object, info: ValidationInfo) -> float:
        number = as_number(value)
        if number is None or not low <= number <= high:
            raise FleetingError(f"{info.field_name} must be a number from {low:g} to {shown_high}, not {value!r}.")
        return number

    return PlainValidator(validate)


MAX_AMOUNT = 10**15 - 1  # far above any real count or duration, and still exact as a float
Amount = Annotated[float, number_between(0, MAX_AMOUNT)]
