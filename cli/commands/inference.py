"""The `infer` command."""

import sys
from pathlib import Path

import typer

from edgekit.cli.output import OutputOptions, print_json
from edgekit.core.errors import InputError
from edgekit.options.inference import InferArguments


def run_infer(arguments: InferArguments, output: OutputOptions) -> None:
    """Write edge maps, bright on black, or polylines.

    Example: edgekit infer model.int8.onnx images --out edges
    """
    from edgekit.deploy import EdgeDetector
    from edgekit.deploy.inference.images import infer_images
    from edgekit.deploy.inference.rendering import EdgeRenderer
    from edgekit.deploy.inference.sources import parse_video_source
    from edgekit.deploy.tta import wrap_with_tta

    destination, force = arguments.output, arguments.force
    with EdgeDetector(
        arguments.model, arguments.runtime, device_index=arguments.device_index, thread_count=arguments.thread_count
    ) as detector:
        threshold = detector.threshold if arguments.threshold is None else arguments.threshold
        input_range = arguments.input_range or detector.input_range
        renderer = EdgeRenderer(arguments.style, arguments.bits, threshold)
        detect_edges = wrap_with_tta(detector, arguments.flip, arguments.scales or (1,))
        if video_source := parse_video_source(arguments.source):
            from edgekit.deploy.inference.video import infer_video

            result = infer_video(
                detect_edges, video_source, destination, renderer, arguments.frame_count, force, input_range
            )
            description = f"{result.map_count} frames to {result.written_paths[0]}"
        else:
            source = Path(arguments.source)
            detector.runner.is_single_use = source.is_file()
            result = infer_images(detect_edges, source, destination, renderer, force, input_range)
            count = result.map_count
            description = str(result.written_paths[0]) if count == 1 else f"{count} edge maps in {destination}"
    if output.json:
        status = {"status": "error", "message": "\n".join(result.failures)} if result.failures else {"status": "ok"}
        details = {"written": list(map(str, result.written_paths)), "maps": result.map_count}
        print_json({**status, "runtime": detector.runtime, **details, "failures": result.failures})
    elif result.map_count:
        print(f"Wrote {description}, with {detector.runtime}.")
    for failure in result.failures:
        print(f"Error: {failure}", file=sys.stderr)
    if result.failures:
        raise typer.Exit(InputError.exit_status)
