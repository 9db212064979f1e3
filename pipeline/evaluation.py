"""Scoring several targets on one dataset, optionally as a gate against the first."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from edgekit.core.allocator import disable_malloc_trimming
from edgekit.core.errors import InputError
from edgekit.core.option_names import format_option
from edgekit.core.types import Detector
from edgekit.datasets.dataset import Sample
from edgekit.deploy.tta import wrap_with_tta
from edgekit.evaluation.canny import score_canny
from edgekit.evaluation.metrics import Scores
from edgekit.evaluation.plots import check_plot_path, plot_curves
from edgekit.evaluation.scoring import score_detector, score_directory
from edgekit.models.pidinet.pretrained import resolve_checkpoint
from edgekit.options.arguments import EvaluateArguments
from edgekit.options.evaluation import EvaluationConfig
from edgekit.options.parsers import parse_names
from edgekit.pipeline.context import load_dataset
from edgekit.pipeline.gates.budgets import compute_drift, find_budget_violation
from edgekit.pipeline.gates.score_cache import EvaluationTarget, ScoreCache
from edgekit.pipeline.gates.scorers import AgreementScorer, Comparison, check_above_chance
from edgekit.pipeline.model_loading import open_detector
from edgekit.pipeline.results import EvaluationGateError, EvaluationResult, TargetResult
from edgekit.pipeline.workspace.manifest import Metric


@disable_malloc_trimming()
def evaluate_targets(arguments: EvaluateArguments) -> EvaluationResult:
    if arguments.plot:
        check_plot_path(Path(arguments.plot), arguments.force)
    paths = {target: _resolve_target(target) for target in parse_names(arguments.targets, "targets")}
    model_paths = {target: path for target, path in paths.items() if path and path.is_file()}
    if (arguments.flip or arguments.scales) and model_paths != paths:
        raise InputError(
            f"{format_option('flip')} and {format_option('scales')} apply only to models.",
            "Omit them for canny and for directories of edge maps.",
        )
    dataset, split, first_name = load_dataset(arguments), arguments.split, next(iter(paths))
    has_labels = any(sample.label_paths for sample in dataset.splits.get(split, ()))
    metric: Metric = "agreement" if not has_labels and len(paths) > 1 and model_paths == paths else "ODS"
    with TemporaryDirectory() as directory:
        cache = ScoreCache(Path(directory), arguments.select_group(EvaluationConfig))
        if metric == "agreement":
            samples = dataset.get_samples(split, arguments.image_count)
            all_scores, threshold = _score_agreement(AgreementScorer(cache, samples, samples), model_paths, arguments)
        else:
            samples = dataset.get_labeled_samples(split, arguments.image_count)
            all_scores = {target: _score_target(path, samples, arguments) for target, path in paths.items()}
            threshold = all_scores[first_name].threshold
            if arguments.max_drift is not None:
                check_above_chance(cache, samples, all_scores[first_name], first_name)
    if arguments.plot:
        plot_curves(all_scores, Path(arguments.plot), metric)
    return _create_result(all_scores, metric, threshold, arguments)


def _create_result(
    all_scores: dict[str, Scores], metric: Metric, threshold: float, arguments: EvaluateArguments
) -> EvaluationResult:
    """Return the result. With `max_drift`, raise `EvaluationGateError` if a target loses more against the first."""
    (first_name, first), *others = all_scores.items()
    budget = arguments.max_drift
    drifts = {name: compute_drift(Comparison(first, scores), None, budget or 0) for name, scores in others}
    targets = {name: TargetResult(all_scores[name], drift.stage, drift.interval) for name, drift in drifts.items()}
    ods, ois, ap = (first.ods, first.ois, first.ap) if metric == "ODS" else (None, None, None)
    result = EvaluationResult(metric, ods, ois, ap, threshold, {first_name: TargetResult(first, 0.0, None), **targets})
    if budget is None:
        return result
    for name, drift in drifts.items():
        if violation := find_budget_violation(drift, budget, metric):
            raise EvaluationGateError(f"{name} failed the gate: {violation}.", "", replace(result, status="failed"))
    result = replace(result, status="passed")
    if arguments.strict and not all(drift.is_conclusive for drift in drifts.values()):
        raise EvaluationGateError(
            f"{format_option('strict', True)} requires a conclusive pass.", "Score more images.", result
        )
    return result


def _score_agreement(
    scorer: AgreementScorer, paths: dict[str, Path], arguments: EvaluateArguments
) -> tuple[dict[str, Scores], float]:
    """Return each model's scores against the first model's edges, and the threshold of those edges."""
    reference, *others = (
        EvaluationTarget(name, name, partial(_open_model, path, arguments)) for name, path in paths.items()
    )
    scorer.check_reference(reference)
    comparisons = [scorer.compare_targets(reference, target) for target in others]
    all_scores = [comparisons[0].baseline, *(comparison.candidate for comparison in comparisons)]
    return dict(zip(paths, all_scores, strict=True)), scorer.find_threshold(reference)


def _resolve_target(target: str) -> Path | None:
    """Return the target's file or directory, or None for Canny."""
    if target.lower() == "canny":
        return None
    return Path(target) if Path(target).is_dir() else resolve_checkpoint(target)


def _score_target(path: Path | None, samples: list[Sample], arguments: EvaluateArguments) -> Scores:
    config = arguments.select_group(EvaluationConfig)
    if path is None:
        return score_canny(samples, config)
    if path.is_dir():
        return score_directory(path, samples, config)
    with _open_model(path, arguments) as detector:
        return score_detector(detector, samples, config, path.name)


@contextmanager
def _open_model(path: Path, arguments: EvaluateArguments) -> Iterator[Detector]:
    with open_detector(path, arguments.runtime, arguments) as detector:
        yield wrap_with_tta(detector, arguments.flip, arguments.scales or (1,))
