"""The `eval` command."""

from dataclasses import dataclass
from typing import Annotated

from edgekit.cli.output import OutputOptions, describe_error, exit_with_error, print_json, print_table
from edgekit.options.arguments import EvaluateArguments
from edgekit.options.base import Option, Options
from edgekit.pipeline import api
from edgekit.pipeline.results import EvaluationGateError, EvaluationResult, TargetResult


@dataclass(frozen=True, kw_only=True)
class TableOptions(Options):
    title = "Output"
    per_image: Annotated[bool, Option("List each image's best F-measure, worst first.")] = False


def run_eval(arguments: EvaluateArguments, table: TableOptions, output: OutputOptions) -> None:
    """Compute ODS, OIS and AP by the BSDS500 protocol, and each target's drift from the first.

    With --max-drift it is a gate. Without labels, it scores agreement with the first model.

    Example: edgekit eval model.onnx model.int8.onnx canny --plot curves.png
    """
    try:
        _print_result(api.evaluate(**vars(arguments)), table, output)
    except EvaluationGateError as error:
        _print_result(error.result, table, output, describe_error(error))
        exit_with_error(error)


def _print_result(
    result: EvaluationResult, table: TableOptions, output: OutputOptions, error: dict[str, object] | None = None
) -> None:
    if output.json:
        entries = [_describe_target(name, target, result) for name, target in result.targets.items()]
        print_json({"status": result.status or "ok", **entries[0], "targets": entries, **(error or {})})
        return
    _print_scores(result)
    for name, target in result.targets.items() if table.per_image else ():
        print(f"\n{name}")
        scores = target.scores.get_per_image_scores()
        rows = [(image, f"{f_measure:.4f}", f"{threshold:.2f}") for image, f_measure, threshold in scores]
        print_table(("Image", "F", "Threshold"), rows)


def _describe_target(name: str, target: TargetResult, result: EvaluationResult) -> dict[str, object]:
    scores = target.scores.to_dict()
    if result.metric == "agreement":
        scores = {"agreement": scores.pop("ods"), **{key: scores[key] for key in scores if key not in ("ois", "ap")}}
        scores |= {"threshold": result.threshold} if name == next(iter(result.targets)) else {}
    return {"target": name, **scores, "drift": target.drift, "interval": target.interval}


def _print_scores(result: EvaluationResult) -> None:
    from edgekit.pipeline.report.summary import format_drift, format_interval

    entries = [_describe_target(name, target, result) for name, target in result.targets.items()]
    first, *others = result.targets.values()
    metrics = {"ods": "ODS", "ois": "OIS", "ap": "AP"} if result.metric == "ODS" else {"agreement": "Agreement"}
    rows = [
        (
            name,
            *(f"{entry[key]:.4f}" for key in metrics),
            f"{entry['threshold']:.2f}",
            "" if target is first else format_drift(target.drift),
            format_interval(target.interval),
        )
        for entry, (name, target) in zip(entries, result.targets.items(), strict=True)
    ]
    columns = ("Target", *metrics.values(), "Threshold", *(("Drift", "95% interval") if others else ()))
    print_table(columns, [row[: len(columns)] for row in rows])
    print(f"{len(first.scores.names)} images, {first.scores.config}.")
    if result.status == "passed":
        print("Every target passed the gate.")
