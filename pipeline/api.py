"""The public functions. Each imports its implementation when called, so that `import edgekit` is instant."""

import inspect
import textwrap
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar, get_args

from edgekit.options.arguments import (
    BuildArguments,
    EvaluateArguments,
    ExportArguments,
    PruneArguments,
    QuantizeArguments,
    RunArguments,
)
from edgekit.options.base import Options, iterate_options
from edgekit.pipeline.results import EvaluationResult, StageResult

Parameters = ParamSpec("Parameters")
Arguments = TypeVar("Arguments", bound=Options)
Result = TypeVar("Result")

_RAISES = """Raises:
    InputError: An argument or an input file is invalid.
    GateError: An artifact failed its gate.
    MissingError: Required hardware or an optional package is missing."""


def _accept_arguments(
    arguments_type: Callable[Parameters, Arguments],
) -> Callable[[Callable[[Arguments], Result]], Callable[Parameters, Result]]:
    """Give a function of one options object the signature and the documentation of that object's fields."""

    def decorate(function: Callable[[Arguments], Result]) -> Callable[Parameters, Result]:
        @wraps(function)
        def call_with_arguments(*positional: Parameters.args, **keywords: Parameters.kwargs) -> Result:
            return function(arguments_type(*positional, **keywords))

        group: Any = arguments_type
        options = {field.name: option for field, option in iterate_options(group)}
        parameters = [
            parameter.replace(annotation=get_args(parameter.annotation)[0])
            for parameter in inspect.signature(group).parameters.values()
        ]
        descriptions = textwrap.indent(
            "\n".join(f"{each.name}: {options[each.name].help}" for each in parameters), "    "
        )
        call_with_arguments.__doc__ = f"{inspect.getdoc(function)}\n\nArgs:\n{descriptions}\n\n{_RAISES}"
        vars(call_with_arguments)["__signature__"] = inspect.signature(function).replace(parameters=parameters)
        return call_with_arguments

    return decorate


@_accept_arguments(ExportArguments)
def export(arguments: ExportArguments) -> StageResult:
    """Reparameterize a checkpoint's pixel difference convolutions, and write model.onnx."""
    from edgekit.pipeline.orchestrator import run_export

    return run_export(arguments)


@_accept_arguments(PruneArguments)
def prune(arguments: PruneArguments) -> StageResult:
    """Prune channels, recover by distillation, and write model.pruned.pth and model.pruned.onnx."""
    from edgekit.pipeline.orchestrator import run_prune

    return run_prune(arguments)


@_accept_arguments(QuantizeArguments)
def quantize(arguments: QuantizeArguments) -> StageResult:
    """Calibrate, write model.int8.onnx or model.fp16.onnx, and build model.plan where TensorRT is installed."""
    from edgekit.pipeline.orchestrator import run_quantize

    return run_quantize(arguments)


@_accept_arguments(BuildArguments)
def build(arguments: BuildArguments) -> StageResult:
    """Build model.plan, and gate it if a GPU can run it."""
    from edgekit.pipeline.orchestrator import run_build

    return run_build(arguments)


@_accept_arguments(RunArguments)
def run(arguments: RunArguments) -> StageResult:
    """Export, prune, quantize, build an engine and write report.html. A repeated run resumes."""
    from edgekit.pipeline.orchestrator import run_all_stages

    return run_all_stages(arguments)


@_accept_arguments(EvaluateArguments)
def evaluate(arguments: EvaluateArguments) -> EvaluationResult:
    """Compute ODS, OIS and AP by the BSDS500 protocol, and each target's drift from the first."""
    from edgekit.pipeline.evaluation import evaluate_targets

    return evaluate_targets(arguments)
