"""How messages spell an option: as a keyword argument by default, and as a flag under the CLI."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import PurePath


class OptionFormatter:
    """Formats options and calls in Python syntax. The CLI installs a subclass."""

    def format_option(self, name: str, value: object) -> str:
        if value is None:
            return f"`{name}`"
        return f"{name}={str(value) if isinstance(value, PurePath) else value!r}"

    def format_call(self, function: str, arguments: Sequence[str], options: Mapping[str, object]) -> str:
        keywords = (self.format_option(name, value) for name, value in options.items())
        return f"edgekit.{function}({', '.join([*map(repr, arguments), *keywords])})"


_formatters = [OptionFormatter()]


def format_option(name: str, value: object = None) -> str:
    """Return the option `name`, with `value` if given: `max_size=(400, 400)` or `--max-size 400x400`."""
    return _formatters[-1].format_option(name, value)


def format_call(function: str, *arguments: object, **options: object) -> str:
    """Return a call of an API function or its command, in backticks. Options that are None are omitted."""
    return f"`{format_plain_call(function, arguments, options)}`"


def format_plain_call(function: str, arguments: Sequence[object], options: Mapping[str, object]) -> str:
    given_options = {name: value for name, value in options.items() if value is not None}
    return _formatters[-1].format_call(function, list(map(str, arguments)), given_options)


@contextmanager
def use_option_formatter(formatter: OptionFormatter) -> Iterator[None]:
    """Use `formatter` in every thread until the block ends."""
    _formatters.append(formatter)
    try:
        yield
    finally:
        _formatters.remove(formatter)
