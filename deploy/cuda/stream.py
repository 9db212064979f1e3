"""A CUDA stream, with the buffers and events that it owns."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from numpy.typing import DTypeLike

from edgekit.core.errors import MissingError
from edgekit.core.types import Array
from edgekit.deploy.cuda.drivers import load_driver


@dataclass(frozen=True)
class Buffer:
    """Pinned host memory and device memory of the same size. Both are invalid after `CudaStream.close`."""

    host: Array
    address: int


class CudaStream:
    """A stream in the primary context, which torch and TensorRT use too. Call its methods inside `activate`."""

    def __init__(self, device_index: int = 0) -> None:
        self.driver = load_driver()
        self._resources = ExitStack()
        self._events: list[Any] = []
        with self._translate_errors():
            self._context = self.driver.retain_context(device_index)
        with self.activate():
            self._stream, self.handle = self.driver.create_stream(self._resources)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make the context current on this thread, and raise `MissingError` for a failed driver call."""
        with self._translate_errors():
            self.driver.push_context(self._context)
            try:
                yield
            finally:
                self.driver.pop_context()

    def allocate_buffer(self, byte_count: int, dtype: DTypeLike) -> Buffer:
        host = self.driver.allocate_pinned(byte_count, self._resources).view(dtype)
        return Buffer(host, self.driver.allocate_device(byte_count, self._resources))

    def copy_to_device(self, buffer: Buffer, element_count: int) -> None:
        self.driver.copy_to_device(buffer.address, buffer.host[:element_count], self._stream)

    def copy_to_host(self, buffer: Buffer, element_count: int) -> None:
        self.driver.copy_to_host(buffer.host[:element_count], buffer.address, self._stream)

    def record_event(self, index: int) -> None:
        while len(self._events) <= index:
            self._events.append(self.driver.create_event(self._resources))
        self.driver.record_event(self._events[index], self._stream)

    def get_intervals_ms(self) -> list[float]:
        """Return the time between each recorded event and the next."""
        return [self.driver.get_elapsed_ms(start, end) for start, end in pairwise(self._events)]

    def synchronize(self) -> None:
        self.driver.synchronize_stream(self._stream)

    def close(self) -> None:
        self._events, self._stream = [], None
        self._resources.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except self.driver.error_type as error:
            raise MissingError(
                f"A CUDA call failed: {error}.", "Run `edgekit doctor` to check the installation."
            ) from error
