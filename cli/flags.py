"""Spelling options as flags, for messages and recorded commands."""

import shlex
from collections.abc import Iterable, Mapping, Sequence

from edgekit.core.option_names import OptionFormatter
from edgekit.options.base import Options, get_flag, iterate_options
from edgekit.options.parsers import parse_names


class FlagFormatter(OptionFormatter):
    def __init__(self, groups: Iterable[type[Options]]) -> None:
        self._options = {field.name: option for group in groups for field, option in iterate_options(group)}

    def format_option(self, name: str, value: object) -> str:
        option = self._options[name]
        flag = get_flag(name, option)
        if value is None or isinstance(value, bool):
            return flag
        if option.has_value_flags:
            return f"--{value}"
        if option.parse is parse_names and isinstance(value, tuple | list):
            return " ".join(f"{flag} {shlex.quote(entry)}" for entry in value)
        return f"{flag} {shlex.quote(format_value(name, value))}"

    def format_call(self, function: str, arguments: Sequence[str], options: Mapping[str, object]) -> str:
        command = shlex.join(["edgekit", "eval" if function == "evaluate" else function, *arguments])
        return " ".join([command, *(self.format_option(name, value) for name, value in options.items())])


def format_value(name: str, value: object) -> str:
    """Return the command-line text for the value of the option `name`."""
    if isinstance(value, tuple | list):
        return ("x" if name.endswith("size") else ",").join(format_value(name, entry) for entry in value)
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
