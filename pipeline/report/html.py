"""report.html: one self-contained page."""

from importlib.resources import files
from pathlib import Path

from edgekit.options.evaluation import DEFAULT_TOLERANCE, EvaluationConfig
from edgekit.pipeline.gates.release_status import get_release_status
from edgekit.pipeline.report.report_data import DIFFERENCE_GAIN, load_report_data
from edgekit.pipeline.report.summary import collect_notes, format_metrics, format_rows, get_columns
from edgekit.pipeline.workspace.manifest import ArtifactRecord
from edgekit.pipeline.workspace.workspace import Workspace

REPORT_NAME = "report.html"


def write_report(workspace: Workspace, last: ArtifactRecord, stop_reason: str | None = None) -> Path:
    """Report the lineage that ends in `last`, and return the path. `stop_reason` is why the run ended early."""
    import jinja2

    from edgekit.pipeline.report.charts import render_charts

    lineage = workspace.get_lineage(last)
    report_data = {record.name: data for record in lineage if (data := load_report_data(workspace, record))}
    compared_name = next(reversed(report_data), "")
    template = jinja2.Template(files(__package__).joinpath("report.html.j2").read_text("utf-8"), autoescape=True)
    page = template.render(
        release=get_release_status(workspace, lineage, stop_reason),
        lineage=lineage,
        columns=get_columns(lineage),
        metrics=format_metrics(lineage),
        rows=format_rows(lineage),
        notes=collect_notes(lineage),
        charts=list(render_charts(lineage, report_data)),
        compared_name=compared_name,
        comparisons=report_data[compared_name].comparisons if report_data else [],
        gain=DIFFERENCE_GAIN,
        protocol=EvaluationConfig(tolerance=workspace.manifest.dataset.tolerance or DEFAULT_TOLERANCE),
        commands=dict.fromkeys(record.command for record in lineage if record.command),
        machines=dict.fromkeys(tuple(record.machine.items()) for record in lineage if record.machine),
    )
    workspace.write_files({REPORT_NAME: page.encode(errors="replace")})
    return workspace.directory / REPORT_NAME
