"""Option declarations and their validation.

An option is a dataclass field annotated with `Option` or `Argument`. The Python API takes the fields as keyword
arguments, and the CLI generates its flags and help from the same declaration.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import Field, dataclass, fields
from numbers import Integral, Real
from types import UnionType
from typing import Any, ClassVar, TypeVar, Union, get_args, get_origin

from edgekit.core.errors import InputError
from edgekit.core.option_names import format_option

Group = TypeVar("Group", bound="Options")
_BOUNDS = {"at_least": operator.ge, "above": operator.gt, "at_most": operator.le, "below": operator.lt}


@dataclass(frozen=True)
class Option:
    help: str
    flag: str | None = None
    """The CLI flag, if it is not the field's name."""
    metavar: str | None = None
    choices: tuple[str, ...] = ()
    """The valid values, which are accepted in any letter case."""
    has_value_flags: bool = False
    """Whether each of `choices` is a flag of its own, like --int8."""
    parse: Callable[[Any, str], object] | None = None
    """Normalizes text or a Python value, given the option's name. It must accept its own result."""
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None


class Argument(Option):
    """A positional argument."""


@dataclass(frozen=True)
class Options:
    """Base class of an option group. Groups combine by multiple inheritance, and each one's `validate` runs."""

    title: ClassVar[str | None] = None
    """The group's heading in --help."""

    def __post_init__(self) -> None:
        for field, option in iterate_options(type(self)):
            if (value := getattr(self, field.name)) is not None:
                object.__setattr__(self, field.name, _normalize_value(field, option, value))
        for group in type(self).__mro__:
            if "validate" in vars(group):
                vars(group)["validate"](self)

    def validate(self) -> None:
        """Raise `InputError` if the options that this class itself declares conflict."""

    def select_group(self, group: type[Group]) -> Group:
        """Return only the options of `group`, which is a base class."""
        return group(**{field.name: getattr(self, field.name) for field in fields(group)})

    def get_changed_options(self) -> dict[str, Any]:
        """Return the values that differ from their defaults, by name."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: value for field, value in values if value != field.default}

    def to_stored_dict(self) -> dict[str, Any]:
        """Return the values under the names of their flags, which is their spelling in cache keys."""
        return {
            get_flag(field.name, option).removeprefix("--").replace("-", "_"): getattr(self, field.name)
            for field, option in iterate_options(type(self))
        }


def iterate_options(group: type[Options]) -> Iterator[tuple[Field[Any], Option]]:
    for field in fields(group):
        yield field, get_args(field.type)[1]


def get_flag(name: str, option: Option) -> str:
    return option.flag or f"--{name.replace('_', '-')}"


def get_value_types(field: Field[Any]) -> tuple[Any, ...]:
    """Return the members of the field's union type, or its only type."""
    declared_type = get_args(field.type)[0]
    return get_args(declared_type) if get_origin(declared_type) in (Union, UnionType) else (declared_type,)


def _normalize_value(field: Field[Any], option: Option, value: Any) -> object:
    if option.parse:
        return option.parse(value, field.name)
    if option.choices:
        matches = (choice for choice in option.choices if _normalize_choice(choice) == _normalize_choice(value))
        if (choice := next(matches, None)) is None:
            raise InputError(
                f"{format_option(field.name, value)} is invalid. Expected one of {', '.join(option.choices)}."
            )
        return choice
    value_type = get_value_types(field)[0]
    if value_type not in (int, float):
        return value
    bounds = {name: bound for name in _BOUNDS if (bound := getattr(option, name)) is not None}
    number_type: Any = Integral if value_type is int else Real
    if not isinstance(value, number_type) or not all(_BOUNDS[name](value, bound) for name, bound in bounds.items()):
        limits = " and ".join(f"{name.replace('_', ' ')} {bound:g}" for name, bound in bounds.items())
        expected = ("an integer" if value_type is int else "a number") + (f" that is {limits}" if limits else "")
        raise InputError(f"{format_option(field.name, value)} is invalid. Expected {expected}.")
    return value_type(value)


def _normalize_choice(value: object) -> str:
    return str(value).strip().lower().replace("-", "")
