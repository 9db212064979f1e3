"""The `train` command."""

from edgekit.cli.output import OutputOptions, print_json
from edgekit.core.option_names import format_plain_call
from edgekit.options.arguments import TrainArguments


def run_train(arguments: TrainArguments, output: OutputOptions) -> None:
    """Train on labeled images, and write model.trained.pth. Run it again to resume.

    Example: edgekit train pidinet-tiny --data my-dataset --minutes 10
    """
    from edgekit.pipeline.training import train_model
    from edgekit.pipeline.workspace.manifest import DatasetSettings

    if (result := train_model(arguments)) is None:
        return
    before, after = (scores.ods if scores else None for scores in (result.initial_scores, result.final_scores))
    if output.json:
        print_json({"written": [str(result.path)], "steps": result.step_count, "ods_before": before, "ods": after})
        return
    if result.final_scores:
        change = f"{after:.4f}" if before is None else f"{before:.4f} before, {after:.4f} after"
        print(f"ODS on {len(result.final_scores.names)} test images: {change}.")
    print(f"Wrote {result.path}, after {result.step_count} steps.")
    changed_options = arguments.get_changed_options()
    dataset_options = {name: changed_options.get(name) for name in DatasetSettings.model_fields}
    print(f"Next: {format_plain_call('run', [result.path], dataset_options)}")
