"""The `bench` command."""

from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from edgekit.cli.output import OutputOptions, print_json, print_table
from edgekit.core.model_kind import get_model_kind
from edgekit.options.benchmark import BenchmarkArguments

if TYPE_CHECKING:
    from edgekit.deploy.benchmark.comparison import BenchmarkResult


def run_bench(arguments: BenchmarkArguments, output: OutputOptions) -> None:
    """Benchmark models, interleaved, from a uint8 image in host memory to its edge map in host memory.

    Example: edgekit bench --engine model.plan
    """
    import psutil

    from edgekit.deploy import EdgeDetector
    from edgekit.deploy.benchmark.comparison import collect_warnings, run_benchmark
    from edgekit.deploy.hardware.jetson import get_power_mode

    with ExitStack() as stack:
        detectors = [
            (str(path), stack.enter_context(EdgeDetector(path, runtime))) for path, runtime in _get_targets(arguments)
        ]
        results = run_benchmark(detectors, arguments.size, arguments.batch_sizes, arguments.seconds, arguments.layers)
        memory_mb = psutil.Process().memory_info().rss / 1e6
    power_mode, warnings = get_power_mode(), list(collect_warnings(results))
    if output.json:
        rows = list(map(asdict, results))
        print_json(
            {**rows[0], "host_memory_mb": memory_mb, "power_mode": power_mode, "remarks": warnings, "models": rows}
        )
        return
    cells = [_format_cells(result, results[0]) for result in results]
    columns = [column for column in cells[0] if any(row[column] for row in cells)]
    print_table(columns, [[row[column] for column in columns] for row in cells])
    power_status = f" The power mode is {power_mode}." if power_mode else ""
    print(f"The process uses {memory_mb:.0f} MB.{power_status}", *warnings, sep="\n")
    for result in results if arguments.layers else ():
        _print_layers(result)


def _get_targets(arguments: BenchmarkArguments) -> list[tuple[Path, str | None]]:
    """Return each model's path and runtime."""
    targets = [(Path(model), arguments.runtime) for model in arguments.models]
    if engine := arguments.engine:
        targets.append((engine, "fused" if get_model_kind(engine) == "fused" else "tensorrt"))
    if targets:
        return targets
    from edgekit.pipeline.stages.stage_inputs import get_latest_graph_path
    from edgekit.pipeline.workspace.workspace import Workspace

    return [(get_latest_graph_path(Workspace(Path(arguments.output_directory))), arguments.runtime)]


def _print_layers(result: "BenchmarkResult") -> None:
    total_ms = sum(layer.ms for layer in result.layers) or 1
    print(f"\n{result.model} at batch {result.shape[0]}: {result.reformat_fraction:.0%} is reformat time.")
    rows = [
        (f"{layer.ms:.3f}", f"{layer.ms / total_ms:.1%}", layer.precision, layer.kind, layer.name)
        for layer in result.layers
    ]
    print_table(("ms", "Fraction", "Precision", "Kind", "Layer"), rows)


def _format_cells(result: "BenchmarkResult", baseline: "BenchmarkResult") -> dict[str, str]:
    def format_number(value: float | None, digits: int = 2) -> str:
        return "" if value is None else f"{value:.{digits}f}"

    latency, sensors = result.latency_ms, result.conditions
    return {
        "Model": result.model,
        "Runtime": result.runtime,
        "NxHxW": "x".join(map(str, result.shape)),
        "Median ms": format_number(latency.median),
        "p90 ms": format_number(latency.p90),
        "p99 ms": format_number(latency.p99),
        "Compute ms": format_number(result.compute_ms.median if result.compute_ms else None),
        "With copies ms": format_number(result.device_latency_ms.median if result.device_latency_ms else None),
        "Images/s": format_number(result.fps, 1),
        "Speed": f"{result.fps / baseline.fps:.2f}x",
        "GPU MB": format_number(result.device_memory_mb, 0),
        "W": format_number(sensors.power_w if sensors else None, 1),
        "mJ/image": format_number(result.energy_mj, 0),
        "°C": format_number(sensors.temperature_c if sensors else None, 0),
        "MHz": format_number(sensors.clock_mhz if sensors else None, 0),
    }
