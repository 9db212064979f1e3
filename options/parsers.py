"""Parsers for options with structured values. Each accepts command-line text or a Python sequence."""

import os
import re
from collections.abc import Iterable

from edgekit.core.errors import InputError
from edgekit.core.option_names import format_option


def parse_size(value: object, name: str) -> tuple[int, int]:
    """Return height and width in pixels."""
    match = re.fullmatch(r"\s*0*([1-9]\d{0,8})\s*[xX×*,]\s*0*([1-9]\d{0,8})\s*", _join_entries(value))
    if not match:
        raise InputError(
            f"{format_option(name, value)} is not a size. Expected height and width in pixels, such as 321x481."
        )
    return int(match[1]), int(match[2])


def parse_positive_numbers(value: object, name: str) -> tuple[float, ...]:
    """Return the distinct numbers, in order."""
    parts = re.split(r"[\s,;]+", _join_entries(value).strip(" ,;"))
    if not all(re.fullmatch(r"\d{1,6}\.?\d*|\.\d+", part) and float(part) for part in parts):
        raise InputError(
            f"{format_option(name, value)} is invalid. Expected comma-separated numbers above 0, with decimal points."
        )
    return tuple(dict.fromkeys(map(float, parts)))


def parse_positive_integers(value: object, name: str) -> tuple[int, ...]:
    numbers = parse_positive_numbers(value, name)
    if not all(number.is_integer() for number in numbers):
        raise InputError(f"{format_option(name, value)} is invalid. Expected integers.")
    return tuple(map(int, numbers))


def parse_names(value: str | os.PathLike[str] | Iterable[object], name: str) -> tuple[str, ...]:
    """Return the names or paths as strings. A single one counts as a sequence of one."""
    return (os.fspath(value),) if isinstance(value, str | os.PathLike) else tuple(map(str, value))


def _join_entries(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
