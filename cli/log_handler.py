"""Log messages on standard error."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


class _ConsoleHandler(logging.Handler):
    """Prints through the progress bar's console, so that a message does not overwrite the bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from edgekit.core.progress import console

        console.print(self.format(record))


@contextmanager
def log_to_stderr(level: int) -> Iterator[None]:
    """Print the `edgekit` logger's messages of at least `level` until the block ends."""
    logger, handler = logging.getLogger("edgekit"), _ConsoleHandler()
    previous_level = logger.level
    logger.setLevel(level)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
