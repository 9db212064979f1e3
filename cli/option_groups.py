"""Generating a typer command from the option groups that a function accepts."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import MISSING, Field, dataclass
from typing import Annotated, Any, get_origin

import typer

from edgekit.cli.flags import format_value
from edgekit.core.errors import InputError
from edgekit.options.base import Argument, Option, Options, get_flag, get_value_types, iterate_options


@dataclass(frozen=True)
class CommandLine:
    """The parsed values of one invocation, by typer parameter name."""

    values: dict[str, Any]
    required_options: Sequence[str]

    def create_group(self, group: type[Options]) -> Options:
        values = {field.name: self._get_value(field, option) for field, option in iterate_options(group)}
        return group(**{name: value for name, value in values.items() if value is not None})

    def _get_value(self, field: Field[Any], option: Option) -> object:
        if not option.has_value_flags:
            return not self.values[field.name] if field.default is True else self.values[field.name]
        selected = [choice for choice in option.choices if self.values[choice]]
        if len(selected) > 1 or (not selected and field.name in self.required_options):
            raise InputError(f"Expected exactly one of {' and '.join(f'--{choice}' for choice in option.choices)}.")
        return selected[0] if selected else None


def expand_option_groups(groups: Sequence[type[Options]], callback: Callable[..., None]) -> Callable[..., None]:
    """Return `callback`, which accepts the values as keywords, with one typer parameter for each option of `groups`."""
    parameters = [
        parameter
        for group in groups
        for field, option in iterate_options(group)
        for parameter in _create_parameters(field, option, _get_title(group, field.name))
    ]
    callback.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(callback)["__signature__"] = inspect.Signature(parameters)
    return callback


def _get_title(group: type[Options], name: str) -> str | None:
    """Return the title of the base class that declares the option `name`."""
    owner = next(base for base in group.__mro__ if name in inspect.get_annotations(base))
    title: str | None = vars(owner).get("title")
    return title


def _create_parameters(field: Field[Any], option: Option, title: str | None) -> Iterator[inspect.Parameter]:
    def create_parameter(name: str, value_type: Any, declaration: object, default: object) -> inspect.Parameter:
        annotation = Annotated[value_type, declaration]
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)

    if option.has_value_flags:
        for choice in option.choices:
            flag = typer.Option(f"--{choice}", help=f"{option.help}: {choice.upper()}.", rich_help_panel=title)
            yield create_parameter(choice, bool, flag, False)
        return
    value_type, help_text, default = _get_cli_type(field, option), option.help, field.default
    if default is MISSING:
        default = inspect.Parameter.empty
    elif default is True:
        help_text, default = f"Skip {help_text[0].lower()}{help_text[1:]}", False
    elif option.parse and default is not None:
        default = format_value(field.name, default) or None
    if isinstance(option, Argument):
        declaration = typer.Argument(metavar=option.metavar, help=help_text)
    else:
        flag = get_flag(field.name, option)
        declaration = typer.Option(flag, metavar=option.metavar, help=help_text, rich_help_panel=title)
    yield create_parameter(field.name, value_type | None if default is None else value_type, declaration, default)


def _get_cli_type(field: Field[Any], option: Option) -> Any:
    value_type = get_value_types(field)[0]
    if get_origin(value_type) is Sequence:
        return list[str]
    return str if option.parse or option.choices else value_type
