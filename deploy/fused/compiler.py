"""Ahead-of-time compilation of an ONNX graph to a `FusedProgram`. It needs Triton, but no GPU."""

import importlib
import logging
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import onnx

from edgekit.core.errors import InputError
from edgekit.core.onnx_model import get_metadata
from edgekit.core.option_names import format_call, format_option
from edgekit.core.optional_imports import import_optional
from edgekit.core.progress import track_progress
from edgekit.deploy.fused.launcher import SCRATCH_POINTER_COUNT
from edgekit.deploy.fused.program import FusedProgram, Kernel, KernelSource, Schedule, Tile
from edgekit.deploy.fused.recognition import recognize_network
from edgekit.deploy.fused.scheduler import Scheduler
from edgekit.deploy.fused.tiles import list_tiles

logger = logging.getLogger(__name__)

MAX_SHARED_KIB = {80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 110: 227, 120: 99}
"""By SM, the shared memory that one thread block can opt in to. Before SM80, Triton uses no tensor cores."""
SUPPORTED_SMS = tuple(MAX_SHARED_KIB)
MAX_TENSOR_MEMORY_COLUMNS = 512
POINTER_ALIGNMENT = 16
"""In bytes. It is the only assumption about an argument's value: heights and widths are not specialized."""


def compile_model(model: onnx.ModelProto, sm: int, int8_activations: bool = True) -> FusedProgram:
    """Return `model`, an FP16 or INT8 graph from `quantize`, compiled for the compute capability `sm`.

    Without `int8_activations`, an INT8 graph runs with its dequantized weights and FP16 activations.
    Raise `InputError` for an unsupported graph or SM, and `MissingError` without Triton.
    """
    if sm not in SUPPORTED_SMS:
        raise InputError(
            f"The fused runtime does not support SM{sm}. Expected one of {', '.join(map(str, SUPPORTED_SMS))}.",
            f"For this GPU, build a TensorRT engine: omit {format_option('fused')}.",
        )
    network = recognize_network(model)
    if "rescaled" not in get_metadata(model):
        raise InputError(
            f"The activations from node {network.stem.name!r} on were not rescaled for FP16, and could overflow. "
            "Expected an FP16 or INT8 graph.",
            f"Create one with {format_call('quantize', precision='fp16')}.",
        )
    scheduler = Scheduler(network, int8_activations)
    compiler_version = get_compiler_version()
    names = {launch.kernel_index: launch.name for launch in reversed(scheduler.launches)}
    compiled_kernels = [
        compile_kernel(scheduler.sources[index], sm, names[index])
        for index in track_progress(sorted(names), "Compiling kernels")
    ]
    schedule = Schedule(
        sm=sm,
        compiler_version=compiler_version,
        activation_precision="int8" if any(buffer.element_type == "i8" for buffer in scheduler.buffers) else "fp16",
        scaling_operations=network.scaling_operations,
        buffers=tuple(scheduler.buffers),
        kernels=tuple(kernel for kernel, _ in compiled_kernels),
        launches=tuple(scheduler.launches),
    )
    return FusedProgram(schedule, bytes(scheduler.weights), tuple(cubin for _, cubin in compiled_kernels))


def get_compiler_version() -> str:
    return str(import_optional("triton").__version__)


def compile_kernel(source: KernelSource, sm: int, node_name: str) -> tuple[Kernel, bytes]:
    """Return the kernel and the cubin for the first tile that neither spills nor exceeds the limits of `sm`."""
    cause = "it has no tile configuration"
    for tile in list_tiles(source):
        compiled = _run_triton(source, tile, sm)
        cubin, metadata = compiled.asm["cubin"], compiled.metadata
        usage = _read_resource_usage(cubin)
        if spilled_bytes := usage["STACK"] + usage["LOCAL"]:
            cause = f"it spills {spilled_bytes} bytes of registers"
        elif metadata.shared > MAX_SHARED_KIB[sm] * 1024:
            cause = f"it needs {metadata.shared} bytes of shared memory, and the limit is {MAX_SHARED_KIB[sm]} KiB"
        elif (metadata.tmem_size or 0) > MAX_TENSOR_MEMORY_COLUMNS:
            cause = f"it needs {metadata.tmem_size} columns of tensor memory"
        else:
            return _describe_kernel(compiled, source, tile, usage["REG"]), cubin
        logger.debug(f"Rejected {tile!r} for {node_name}: {cause}.")
    raise InputError(
        f"The fused kernel of node {node_name!r} does not fit SM{sm}: with the smallest tile, {cause}.",
        f"Build a TensorRT engine: omit {format_option('fused')}.",
    )


def get_constants(source: KernelSource, tile: Tile, parameter_names: list[str]) -> dict[str, int | None]:
    """Return the value of each compile-time parameter among a kernel function's `parameter_names`."""
    values = {**source.constants, "ROWS": tile.rows, "COLUMNS": tile.columns, "CHUNK": tile.chunk}
    return {name: values.get(name) for name in parameter_names if name not in source.parameter_types}


def _run_triton(source: KernelSource, tile: Tile, sm: int) -> Any:
    triton = import_optional("triton")
    function = getattr(importlib.import_module("edgekit.deploy.fused.kernels"), source.function)
    signature = {name: source.parameter_types.get(name, "constexpr") for name in function.arg_names}
    alignments = {
        (index,): [["tt.divisibility", POINTER_ALIGNMENT]]
        for index, parameter_type in enumerate(signature.values())
        if parameter_type.startswith("*")
    }
    ast = triton.compiler.ASTSource(function, signature, get_constants(source, tile, function.arg_names), alignments)
    options = {"num_warps": tile.warp_count, "num_stages": tile.stage_count, "enable_fp_fusion": True}
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.disable_line_info = True  # It would store this machine's paths in the cubin.
        return triton.compile(ast, triton.backends.compiler.GPUTarget("cuda", sm, 32), options)


def _read_resource_usage(cubin: bytes) -> dict[str, int]:
    """Return the fields of `cuobjdump -res-usage`, such as REG and STACK."""
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory) / "kernel.cubin").write_bytes(cubin)
        command = [import_optional("triton").knobs.nvidia.cuobjdump.path, "-res-usage", path]
        output = subprocess.run(command, capture_output=True, check=True, text=True).stdout
    return {name: int(value) for name, value in re.findall(r"([A-Z]+):(\d+)", output)}


def _describe_kernel(compiled: Any, source: KernelSource, tile: Tile, register_count: int) -> Kernel:
    """Return the launch description. Raise `InputError` if Triton's calling convention is not the launcher's."""
    metadata, ptx = compiled.metadata, compiled.asm["ptx"]
    parameters = tuple(name for name in compiled.src.signature if name in source.parameter_types)
    parameter_count = len(set(re.findall(rf"{source.function}_param_\d+", ptx)))
    actual = parameter_count, metadata.num_warps, metadata.global_scratch_size + metadata.profile_scratch_size
    if actual != (expected := (len(parameters) + SCRATCH_POINTER_COUNT, tile.warp_count, 0)):
        raise InputError(
            f"Triton {get_compiler_version()} compiled {source.function} with (parameters, warps, scratch bytes) = "
            f"{actual}. Expected {expected}.",
            "Unset Triton's instrumentation variables, or install Triton 3.9.",
        )
    assembler = importlib.import_module("triton.backends.nvidia.compiler").get_ptxas(metadata.target.arch)
    return Kernel(
        source=source,
        tile=tile,
        parameters=parameters,
        register_count=register_count,
        shared_bytes=metadata.shared,
        uses_tensor_cores=re.search(r"mma\.sync|wgmma\.mma_async|tcgen05\.mma", ptx) is not None,
        cuda_major_version=int(assembler.version.partition(".")[0]),
    )
