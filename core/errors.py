"""Errors that a user can act on. Any other exception is a bug and keeps its traceback."""


class EdgekitError(Exception):
    """Base class. `str(error)` is `message` followed by `hint`.

    Attributes:
        message: The cause, with the actual and the expected value.
        hint: How to fix it, or an empty string.
        exit_status: The CLI's exit status for this error.
    """

    exit_status: int

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message, self.hint = message, hint

    def __str__(self) -> str:
        return f"{self.message} {self.hint}".strip()


class InputError(EdgekitError):
    """An argument or an input file is invalid."""

    exit_status = 2


class GateError(EdgekitError):
    """An artifact failed its gate."""

    exit_status = 3


class MissingError(EdgekitError):
    """Required hardware or an optional package is missing."""

    exit_status = 4
