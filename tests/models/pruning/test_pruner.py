import pytest
from support import CHECKPOINT

from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.models.pidinet.checkpoint import load_checkpoint
from edgekit.models.pidinet.config import estimate_compute_cost
from edgekit.models.pruning.pruner import SpeedupTarget, _plan_for_speedup, prune_and_recover


def test_plan_for_speedup_follows_measurement_over_estimate():
    def measure_speedup(latency_fraction):
        return 1 / (0.25 + 0.75 * latency_fraction)

    assert 2 <= measure_speedup(_plan_for_speedup(2, 1, lambda constraints: constraints.latency, measure_speedup)) < 2.1


@pytest.mark.parametrize("resolution, expected_resolution", [(None, 71), (100, 100)])
def test_prune_and_recover_measures_speedup_against_original_resolution(
    synthetic_dataset, tmp_path, monkeypatch, resolution, expected_resolution
):
    def measure_speedup(baseline, candidate):
        return estimate_compute_cost(baseline.architecture).macs / estimate_compute_cost(candidate.architecture).macs

    monkeypatch.setattr("edgekit.models.pruning.pruner.CROP_SIZE", 48)
    teacher, paths = load_checkpoint(CHECKPOINT), sorted((synthetic_dataset / "images/train").iterdir())
    model = prune_and_recover(teacher, SpeedupTarget(3, measure_speedup), resolution, 0, (paths, paths), tmp_path).model
    assert model.config.resolution == expected_resolution and 3 <= measure_speedup(teacher, model) < 4.5
    assert model.detect(make_synthetic_sample(50, 96, 128)[0]).shape == (96, 128)
