"""The report's charts. Each `_draw_*` function returns its caption, or None if the lineage has no data for it."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edgekit.evaluation.plots import draw_curves
from edgekit.pipeline.report.report_data import ReportData
from edgekit.pipeline.report.summary import format_metrics
from edgekit.pipeline.workspace.details import Int8Details, NetworkDetails, PruningDetails
from edgekit.pipeline.workspace.manifest import ArtifactRecord

MAX_CHART_TENSORS = 15
_STYLE: Any = {"text.parse_math": False, "svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False}


def render_charts(
    lineage: Sequence[ArtifactRecord], report_data: Mapping[str, ReportData]
) -> Iterator[tuple[str, str]]:
    """Yield each chart's caption and base64 SVG. `report_data` is keyed by record name."""
    draw_precision_recall = partial(_draw_precision_recall, report_data=report_data)
    for draw_chart in (draw_precision_recall, _draw_tradeoff, _draw_widths, _draw_distillation, _draw_sensitivity):
        with rc_context(_STYLE):
            figure, stream = Figure(figsize=(4.6, 4), layout="constrained"), io.BytesIO()
            if caption := draw_chart(figure.subplots(), lineage):
                figure.savefig(stream, format="svg", metadata={"Date": None})
                yield caption, base64.b64encode(stream.getvalue()).decode()


def _draw_precision_recall(
    axes: Axes, lineage: Sequence[ArtifactRecord], report_data: Mapping[str, ReportData]
) -> str | None:
    curves = [
        (record.stage, record.accuracy.score, np.array(data.recall), np.array(data.precision))
        for record in lineage
        if record.accuracy and (data := report_data.get(record.name))
    ]
    if not curves:
        return None
    draw_curves(axes, curves, format_metrics(lineage))
    return "Precision against recall. The curve of a lossless stage coincides with its input's."


def _draw_tradeoff(axes: Axes, lineage: Sequence[ArtifactRecord]) -> str | None:
    points = [
        (record, record.latency_ms, record.accuracy.score)
        for record in lineage
        if record.accuracy and record.latency_ms
    ]
    if len(points) < 2:
        return None
    for record, latency, score in points:
        axes.plot(latency, score, "o", label=f"{record.stage}, on {record.runtime}")
    scores = [score for *_, score in points]
    axes.set(xlabel="Latency, ms", ylabel=format_metrics(lineage), ylim=(min(scores) - 0.012, max(scores) + 0.004))
    axes.set_xlim(0, 1.1 * max(latency for _, latency, _ in points))
    axes.legend(loc="lower right")
    return "Accuracy against latency. Up and left is better."


def _draw_widths(axes: Axes, lineage: Sequence[ArtifactRecord]) -> str | None:
    if not (pruning := _find_pruning(lineage)):
        return None
    for offset, label, details in zip((-0.2, 0.2), ("before", "after"), pruning, strict=True):
        widths = {f"stage {stage}": width for stage, width in enumerate(details.widths, 1)}
        for stage, head in enumerate(details.heads, 1):
            widths |= {f"head {stage} in": head[0], f"head {stage} out": head[1]}
        axes.bar_label(axes.barh(np.arange(len(widths)) + offset, list(widths.values()), 0.4, label=label), size=7)
    axes.set_yticks(range(len(widths)), list(widths))
    axes.invert_yaxis()
    axes.set_xlabel("Channels")
    axes.legend(loc="lower right")
    return "Widths before and after pruning."


def _draw_distillation(axes: Axes, lineage: Sequence[ArtifactRecord]) -> str | None:
    if not (pruning := _find_pruning(lineage)) or not pruning[1].curve:
        return None
    seconds, _, errors = np.array(pruning[1].curve).T
    axes.plot(seconds / 60, errors, marker=".")
    axes.set(xlabel="Minutes", ylabel="RMS error against the teacher", ylim=(0, 1.1 * errors.max()))
    return "Validation error during distillation. The weights with the lowest error are kept."


def _draw_sensitivity(axes: Axes, lineage: Sequence[ArtifactRecord]) -> str | None:
    errors = next((record.details.sensitivity for record in lineage if isinstance(record.details, Int8Details)), None)
    if not errors:
        return None
    names = list(errors)[:MAX_CHART_TENSORS]
    axes.barh(range(len(names)), [errors[name] for name in names], tick_label=[name[-28:] for name in names])
    axes.invert_yaxis()
    axes.locator_params("x", nbins=4)
    axes.set_xlabel("RMS change of the edge map")
    return f"Quantization error of each tensor alone: the {len(names)} most sensitive of {len(errors)} tensors."


def _find_pruning(lineage: Sequence[ArtifactRecord]) -> tuple[NetworkDetails, PruningDetails] | None:
    """Return the details before and after the prune stage."""
    for before, after in pairwise(record.details for record in lineage):
        if isinstance(before, NetworkDetails) and isinstance(after, PruningDetails):
            return before, after
    return None
