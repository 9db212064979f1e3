"""A compiled program, and its file format.

A file is `MAGIC`, the format version (uint32), the SHA-256 of the rest, and sections that each start with their length
(uint64): the metadata and the schedule as JSON, the weights, and one cubin for each kernel. Integers are little-endian.
"""

import hashlib
import operator
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from edgekit.core.errors import InputError
from edgekit.core.files import compute_sha256, require_file
from edgekit.core.option_names import format_call
from edgekit.deploy.engine.metadata import EngineMetadata
from edgekit.deploy.fused.layout import BufferLayout, Level

MAGIC = b"edgekit.fused\0"
FORMAT_VERSION = 1
"""It also covers the constants in `layout`, which are compiled into the cubins."""
INPUT_BUFFER, OUTPUT_BUFFER = 0, 1

Shape = tuple[int, int, int]
"""N, H and W."""
_HEADER = struct.Struct(f"<{len(MAGIC)}sI32s")
_SECTION_LENGTH = struct.Struct("<Q")
_INTEGER_OPERATORS = {"Mul": operator.mul, "Add": operator.add, "Div": operator.floordiv}


class Tile(BaseModel, frozen=True):
    """The part of a kernel's configuration that affects only its speed."""

    rows: int
    columns: int
    warp_count: int
    chunk: int | None = None
    """The number of input channels in one iteration of a block."""
    stage_count: int = 1
    """The depth of the software pipeline."""


class KernelSource(BaseModel, frozen=True):
    """A specialization of a function in `kernels`. Its other parameters are None, or come from a `Tile`."""

    function: str
    parameter_types: dict[str, str]
    """The Triton type of each run-time parameter."""
    constants: dict[str, int]


class Kernel(BaseModel, frozen=True):
    source: KernelSource
    tile: Tile
    parameters: tuple[str, ...]
    """The names of the run-time parameters, in the cubin's order. Triton's scratch pointers follow them."""
    register_count: int
    shared_bytes: int
    uses_tensor_cores: bool
    cuda_major_version: int
    """That of the assembler. An older driver cannot load the cubin."""


class Argument(BaseModel, frozen=True):
    kind: Literal["buffer", "weights", "height", "width"]
    value: Level
    """By `kind`: an index into the buffers, a byte offset into the weights, or the level of the height or width."""


class Launch(BaseModel, frozen=True):
    name: str
    kernel_index: int
    level: Level
    """The resolution that the grid of tiles covers."""
    arguments: dict[str, Argument]
    weight_bytes: int
    macs_per_pixel: int


class Schedule(BaseModel, frozen=True):
    sm: int
    compiler_version: str
    activation_precision: Literal["fp16", "int8"]
    scaling_operations: tuple[tuple[str, int], ...]
    buffers: tuple[BufferLayout, ...]
    kernels: tuple[Kernel, ...]
    launches: tuple[Launch, ...]

    def get_level_shape(self, shape: Shape, level: Level) -> Shape:
        """Return the shape at `level` for images of `shape`."""
        if level == "image":
            return shape
        batch_size, height, width = shape
        for op_type, operand in self.scaling_operations:
            height, width = (_INTEGER_OPERATORS[op_type](length, operand) for length in (height, width))
        return batch_size, height >> level, width >> level


class LaunchCost(NamedTuple):
    name: str
    byte_count: int
    """The memory traffic if each input, weight and output is transferred once."""
    mac_count: int
    """The multiply-accumulates of the convolutions, without zero taps and without the kernels' channel padding."""


@dataclass(frozen=True)
class FusedProgram:
    schedule: Schedule
    weights: bytes
    cubins: tuple[bytes, ...]
    """One for each of `schedule.kernels`."""

    @property
    def sm(self) -> int:
        return self.schedule.sm

    @property
    def compiler_version(self) -> str:
        """The version of Triton."""
        return self.schedule.compiler_version

    @property
    def activation_precision(self) -> Literal["fp16", "int8"]:
        """`int8` if any feature map is stored as INT8 between kernels. Matrix products are always FP16."""
        return self.schedule.activation_precision

    def compute_identity(self) -> str:
        """Return the SHA-256 of the schedule, the weights and the cubins."""
        return compute_sha256(_pack_program(self))

    def compute_buffer_bytes(self, shape: Shape) -> list[int]:
        """Return the allocation size of each buffer for images of `shape`."""
        schedule = self.schedule
        return [
            buffer.compute_byte_count(*schedule.get_level_shape(shape, buffer.level)) for buffer in schedule.buffers
        ]

    def compute_costs(self, shape: Shape) -> list[LaunchCost]:
        """Return the cost of each kernel launch for images of `shape`, in execution order."""

        def count_pixels(level: Level) -> int:
            batch_size, height, width = self.schedule.get_level_shape(shape, level)
            return batch_size * height * width

        costs = []
        for launch in self.schedule.launches:
            indices = [int(argument.value) for argument in launch.arguments.values() if argument.kind == "buffer"]
            buffers = [self.schedule.buffers[index] for index in indices]
            byte_count = launch.weight_bytes + sum(
                count_pixels(buffer.level) * buffer.pixel_bytes for buffer in buffers
            )
            costs.append(LaunchCost(launch.name, byte_count, count_pixels(launch.level) * launch.macs_per_pixel))
        return costs


def serialize_program(program: FusedProgram, metadata: EngineMetadata) -> bytes:
    """Return the content of a file. `metadata.sha256` must be `program.compute_identity()` for it to load."""
    body = _pack_sections([metadata.model_dump_json().encode()]) + _pack_program(program)
    return _HEADER.pack(MAGIC, FORMAT_VERSION, hashlib.sha256(body).digest()) + body


def load_program(content: bytes) -> tuple[FusedProgram, EngineMetadata]:
    """Return the program and the metadata in a file's `content`. Raise `InputError` if it is invalid."""
    hint = f"Copy the file again, or rebuild it with {format_call('build', 'MODEL.onnx', fused=True)}."
    if len(content) < _HEADER.size or not content.startswith(MAGIC):
        raise InputError("The file is not a fused program: its header is missing.", hint)
    (_, version, checksum), body = _HEADER.unpack_from(content), content[_HEADER.size :]
    if version != FORMAT_VERSION:
        raise InputError(f"The fused program has format {version}. Expected {FORMAT_VERSION}.", "Upgrade edgekit.")
    if hashlib.sha256(body).digest() != checksum:
        raise InputError("The fused program is truncated or corrupt: its checksum does not match.", hint)
    try:
        metadata_json, schedule_json, weights, *cubins = _unpack_sections(body)
        metadata = EngineMetadata.model_validate_json(metadata_json)
        program = FusedProgram(Schedule.model_validate_json(schedule_json), weights, tuple(cubins))
    except (ValueError, struct.error) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"The fused program has invalid content ({cause}).", f"Upgrade edgekit. {hint}") from error
    if (identity := program.compute_identity()) != metadata.sha256:
        raise InputError(f"The fused program has SHA-256 {identity}, but its metadata is for {metadata.sha256}.", hint)
    return program, metadata


def read_program(path: Path) -> tuple[FusedProgram, EngineMetadata]:
    require_file(path, f"a fused program, which {format_call('build', 'MODEL.onnx', fused=True)} writes")
    try:
        return load_program(path.read_bytes())
    except InputError as error:
        raise InputError(f"{path}: {error.message}", error.hint) from error


def _pack_program(program: FusedProgram) -> bytes:
    return _pack_sections([program.schedule.model_dump_json().encode(), program.weights, *program.cubins])


def _pack_sections(sections: Iterable[bytes]) -> bytes:
    return b"".join(_SECTION_LENGTH.pack(len(section)) + section for section in sections)


def _unpack_sections(body: bytes) -> list[bytes]:
    sections, offset = [], 0
    while offset < len(body):
        start = offset + _SECTION_LENGTH.size
        offset = start + _SECTION_LENGTH.unpack_from(body, offset)[0]
        sections.append(body[start:offset])
    return sections
