"""Precision-recall curves with iso-F contours."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgekit.core.errors import InputError
from edgekit.core.files import replace_atomically
from edgekit.core.option_names import format_option
from edgekit.core.overwrite import check_overwrite
from edgekit.core.types import Array
from edgekit.evaluation.metrics import Scores

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
CREATOR_TAG = "edgekit precision-recall plot"


def check_plot_path(path: Path, force: bool) -> None:
    """Raise `InputError` if `path` has an unsupported suffix, or is an existing file that needs `force`."""
    if path.suffix.lower() not in PLOT_SUFFIXES:
        raise InputError(
            f"{format_option('plot', path)} has an unsupported suffix.", f"Use one of {', '.join(PLOT_SUFFIXES)}."
        )
    check_overwrite(path, force, _is_generated_plot, option="plot")


def plot_curves(results: Mapping[str, Scores], path: Path, metric: str) -> None:
    """Write one curve per named result to `path`, with the legend in descending order of `metric`."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 6), layout="constrained")
    sorted_results = sorted(results.items(), key=lambda item: -item[1].ods)
    draw_curves(figure.subplots(), [(name, scores.ods, *scores.curve) for name, scores in sorted_results], metric)
    with replace_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=150, metadata={"Creator": CREATOR_TAG})


def draw_curves(axes: "Axes", curves: Sequence[tuple[str, float, Array, Array]], metric: str) -> None:
    """Draw `curves` on `axes`. Each is (name, score, recall, precision), with one array element per threshold."""
    for f_measure in np.arange(1, 10) / 10:
        recall = np.linspace(f_measure / (2 - f_measure), 1, 200)
        axes.plot(recall, f_measure * recall / (2 * recall - f_measure), color="0.85", linewidth=0.8)
        axes.text(
            1.01, f_measure / (2 - f_measure), f"F {f_measure:.1f}", color="0.5", fontsize=8, verticalalignment="center"
        )
    for name, ods, recall, precision in curves:
        axes.plot(recall[recall > 0], precision[recall > 0], label=f"{ods:.4f}  {name}")
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Recall", ylabel="Precision", aspect="equal")
    for text in axes.legend(title=metric, loc="lower left", alignment="left").get_texts():
        text.set_parse_math(False)


def _is_generated_plot(path: Path) -> bool:
    return CREATOR_TAG.encode() in path.read_bytes()
