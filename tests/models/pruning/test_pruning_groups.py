import numpy as np
import pytest
import torch
from support import CHECKPOINT, compute_rms

from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.models.pidinet.checkpoint import load_checkpoint
from edgekit.models.pruning.groups import FIRST_HEAD_GROUP, PruningGroup, get_group_widths, prune_groups
from edgekit.models.pruning.importance import rank_groups
from edgekit.models.pruning.reconstruction import prune_and_reconstruct

CROPS = torch.tensor(np.array([make_synthetic_sample(seed, 96, 96)[0] for seed in range(8)]))
IMAGE = make_synthetic_sample(50, 96, 128)[0]


@pytest.fixture
def teacher():
    return load_checkpoint(CHECKPOINT).train()


def test_prune_groups_reduces_every_group(teacher):
    widths = {group: width // 2 for group, width in get_group_widths(teacher.architecture).items() if width > 1}
    student = prune_groups(teacher, {group: range(width) for group, width in widths.items()})
    assert get_group_widths(student.architecture) == widths | {FIRST_HEAD_GROUP: 1}
    assert student.detect(IMAGE).shape == IMAGE.shape[:2]


@pytest.mark.parametrize("group, width", [(PruningGroup(1, "residual"), 16), (PruningGroup(1, "blocks"), 1)])
def test_ranking_and_reconstruction_each_reduce_error(teacher, group, width):
    ranking = rank_groups(teacher, CROPS)[group]
    most_important, least_important = {group: ranking.get_kept_indices(width)}, {group: sorted(ranking.indices[:width])}

    def compute_error(student):
        return compute_rms(student.detect(IMAGE), teacher.detect(IMAGE))

    error = compute_error(prune_and_reconstruct(teacher, most_important, CROPS))
    assert error < compute_error(prune_and_reconstruct(teacher, least_important, CROPS))
    assert error < compute_error(prune_groups(teacher, most_important))


def test_prune_and_reconstruct_accepts_model_without_first_head(teacher):
    model = prune_and_reconstruct(teacher, {FIRST_HEAD_GROUP: []}, CROPS)
    assert model.architecture.head_widths[0] == (0, 0)
    assert FIRST_HEAD_GROUP not in get_group_widths(model.architecture)
    kept_indices = {
        group: ranking.get_kept_indices(len(ranking.indices) - 1)
        for group, ranking in rank_groups(model, CROPS).items()
    }
    model = prune_and_reconstruct(model, kept_indices, CROPS)
    assert model.architecture.widths == (15, 31, 47, 47) and np.isfinite(model.detect(IMAGE)).all()
