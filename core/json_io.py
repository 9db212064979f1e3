"""Reading and writing pydantic models as JSON files."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from edgekit.core.errors import InputError
from edgekit.core.files import write_atomically

Content = TypeVar("Content", bound=BaseModel)


def read_json(path: Path, schema: type[Content]) -> Content:
    """Return the file's content as `schema`. Raise `InputError` with the first validation error, if any."""
    try:
        return schema.model_validate_json(path.read_bytes())
    except ValidationError as error:
        first_error = error.errors()[0]
        if first_error["loc"] == ("format",):
            raise InputError(
                f"{path} has format {first_error['input']}, which this version of edgekit does not support.",
                "Upgrade edgekit.",
            ) from error
        location = ".".join(map(str, first_error["loc"])) or "top level"
        raise InputError(
            f"{path} is invalid ({location}: {first_error['msg']}).", "Restore the file, or move it elsewhere."
        ) from error


def write_json(path: Path, content: BaseModel) -> None:
    write_atomically(path, content.model_dump_json(indent=2).encode() + b"\n")
