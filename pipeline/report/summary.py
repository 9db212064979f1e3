"""A lineage as a table and notes, for the terminal and the HTML report."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from edgekit.pipeline.gates.budgets import MIN_CONCLUSIVE_IMAGES
from edgekit.pipeline.workspace.details import Int8Details, NetworkDetails, PruningDetails
from edgekit.pipeline.workspace.manifest import ArtifactRecord

_LAYER_KINDS = {"block": "blocks", "dilations": "dilated branches", "head": "heads"}


def format_metrics(lineage: Sequence[ArtifactRecord]) -> str:
    """Return the name of the lineage's metric, or of both if it mixes them."""
    return " or ".join(dict.fromkeys(record.metric for record in lineage if record.accuracy)) or "ODS"


def get_columns(lineage: Sequence[ArtifactRecord]) -> tuple[str, ...]:
    metrics = format_metrics(lineage).replace("agreement", "Agreement")
    return "Stage", "File", metrics, "Drift", "95% interval", "Total drift", "Size", "GMAC", "Latency", "Gate"


def format_rows(lineage: Sequence[ArtifactRecord]) -> list[tuple[str, ...]]:
    """Return one row of `get_columns` for each record."""
    rows: list[tuple[str, ...]] = []
    macs = None
    for record in lineage:
        if isinstance(record.details, NetworkDetails | Int8Details):  # The other stages leave the MACs unchanged.
            macs = record.details.macs or macs
        rows.append(
            (
                record.stage,
                record.label,
                f"{record.accuracy.score:.4f}" if record.accuracy else "",
                format_drift(record.drift.stage) if record.drift else "",
                format_interval(record.drift.interval) if record.drift else "",
                format_drift(record.drift.total) if record.drift else "",
                f"{record.size / 1e6:.2f} MB" if record.size else "",
                f"{macs / 1e9:.2f}" if macs else "",
                f"{record.latency_ms:.1f} ms {record.runtime}" if record.latency_ms else "",
                record.status if record.parent else "reference",
            )
        )
    return rows


def collect_notes(lineage: Sequence[ArtifactRecord]) -> list[str]:
    """Return sentences with the facts that the table has no column for."""
    notes: list[str] = []
    for parent, record in pairwise(lineage):
        details = record.details
        if isinstance(details, PruningDetails) and isinstance(parent.details, NetworkDetails):
            notes += _describe_pruning(parent.details, details)
        if isinstance(details, Int8Details) and details.float_layers:
            notes.append(f"{record.label} keeps these layers in float: {', '.join(details.float_layers)}.")
        if isinstance(details, Int8Details) and details.low_rank_widths:
            widths = ", ".join(f"{layer} to {width} channels" for layer, width in details.low_rank_widths.items())
            notes.append(f"{record.label} has lossy low-rank compression of {widths}.")
        if record.status in ("unchecked", "unverified"):
            notes.append(f"{record.label} is {record.status}: {record.reason}.")
        if record.is_stale:
            notes.append(f"{record.label} is stale: one of its inputs has been replaced.")
        notes += filter(None, [describe_inconclusive(record)])
    if labels := [record.label for record in lineage if record.parent and record.metric == "agreement"]:
        notes.append(f"Gated without labels, on agreement with the fp32 model's edges: {', '.join(labels)}.")
    if len({record.accuracy.data_hash for record in lineage if record.accuracy}) > 1:
        notes.append("The rows were scored on different images. Each drift compares its two models on the same ones.")
    return notes


def describe_inconclusive(record: ArtifactRecord) -> str | None:
    """Return why the record's gate result is inconclusive, or None if it is not."""
    drift, accuracy = record.drift, record.accuracy
    if not drift or not accuracy or drift.is_conclusive:
        return None
    if accuracy.image_count < MIN_CONCLUSIVE_IMAGES:
        return f"{record.label} is inconclusive: {accuracy.image_count} images are too few for a 95% interval."
    interval = format_interval(drift.interval)
    return f"{record.label} is inconclusive: the 95% interval ({interval}) crosses the budget {drift.budget:.4f}."


def format_drift(drift: float | None) -> str:
    return "" if drift is None else f"{round(drift, 4) + 0.0:+.4f}"  # Adding 0.0 turns -0.0 into 0.0.


def format_interval(bounds: tuple[float, float] | None) -> str:
    return f"{format_drift(bounds[0])} to {format_drift(bounds[1])}" if bounds else ""


def _describe_pruning(before: NetworkDetails, after: NetworkDetails) -> Iterator[str]:
    sizes = {
        "channels": (before.channels, after.channels),
        "parameters": (before.parameters, after.parameters),
        "MACs": (before.macs, after.macs),
    }
    changes = (f"{label} from {old:,} to {new:,} ({new / old - 1:+.0%})" for label, (old, new) in sizes.items())
    yield f"Pruning reduced {', '.join(changes)}."
    if removed := set(after.removed) - set(before.removed):  # `removed` includes the layers of earlier prunings.
        counts = {label: sum(name.startswith(prefix) for name in removed) for prefix, label in _LAYER_KINDS.items()}
        yield f"It removed {', '.join(f'{count} of the {label}' for label, count in counts.items() if count)}."
    if after.resolution != 100:
        yield f"It runs at {after.resolution}% of each image's height and width, and upsamples the edge map."
