"""Runs the fused kernels in Triton's CPU interpreter, in a process that can also compile them.

Triton selects its interpreter at import time and exchanges torch tensors with it. This module instead patches the
language for the duration of one launch, and passes raw addresses as the CUDA driver does.
"""

import functools
import itertools

import numpy as np
import pytest
import triton
import triton.language as tl
from triton.language import core  # noqa: F401  `_patch_lang` patches the modules in its argument's globals.
from triton.runtime import interpreter

from edgekit.deploy.fused import kernels
from edgekit.deploy.fused.compiler import get_constants


def get_parameter_names(function_name):
    return getattr(kernels, function_name).arg_names


@functools.cache
def rewrite_function(function):
    return interpreter.InterpretedFunction(function).rewrite()


def make_argument(value, type_name):
    triton_type = tl.str_to_ty(type_name, None)
    array = np.array([value], np.uint64 if type_name.startswith("*") else np.int32)
    return tl.tensor(interpreter.TensorHandle(array, triton_type), triton_type)


def interpret_kernel(kernel, values, grid, check_access, program_ids=None):
    """Run `kernel` with the argument `values`, by name, for `program_ids` or the whole `grid`.

    `check_access(addresses, element_bytes, is_store)` precedes each load and store, and returns whether to perform it.
    """
    function, builder = getattr(kernels, kernel.source.function), interpreter.interpreter_builder
    load, store = builder.create_masked_load, builder.create_masked_store

    def filter_mask(pointers, mask, is_store):
        element_bytes = pointers.get_element_ty().primitive_bitwidth // 8
        if mask.data.any() and not check_access(pointers.data[mask.data.astype(bool)], element_bytes, is_store):
            return interpreter.TensorHandle(np.zeros_like(mask.data), mask.dtype)
        return mask

    def load_checked(pointers, mask, *options):
        return load(pointers, filter_mask(pointers, mask, False), *options)

    def store_checked(pointers, value, mask, *options):
        return store(pointers, value, filter_mask(pointers, mask, True), *options)

    def copy_operand(assembly, constraints, operands, *options):
        assert assembly == "mov.b32 $0, $1;"
        return type("Call", (), {"get_result": lambda index: operands[index]})

    def call_device_function(jit_function, *arguments, **keywords):
        return rewrite_function(jit_function.fn)(*arguments, **keywords)

    # The order of the programs is reversed, so that the result cannot depend on an ascending one.
    program_ids = program_ids or itertools.product(*(reversed(range(length)) for length in grid))
    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        patch.setattr(triton.JITFunction, "__call__", call_device_function)
        patch.setattr(builder, "create_masked_load", load_checked)
        patch.setattr(builder, "create_masked_store", store_checked)
        patch.setattr(builder, "create_inline_asm", copy_operand)
        scope = interpreter._patch_lang(interpret_kernel)
        try:
            arguments = get_constants(kernel.source, kernel.tile, function.arg_names)
            arguments |= {name: make_argument(values[name], kernel.source.parameter_types[name]) for name in values}
            builder.set_grid_dim(*grid)
            for program_id in program_ids:
                builder.set_grid_idx(*program_id)
                function(**arguments)
        finally:
            scope.restore()
