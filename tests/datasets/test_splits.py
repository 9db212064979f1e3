from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from edgekit.datasets.dataset import Dataset, Sample
from edgekit.datasets.splits import create_splits

NAME_SETS = {
    "photos": [f"{number:04}" for number in range(1, 41)],
    "camera": [f"img_{number}" for number in range(4507, 4547)],
    "recording": [f"frame_{number:06}_rgb" for number in range(3000)],
    "timestamps": [f"{1305031102 + number / 30:.6f}" for number in range(0, 12_000, 10)],
    "identifiers": list(map(str, np.random.default_rng(0).choice(400_000, 200, replace=False))),
    "words": [first + second for first in "abcdefghijklmn" for second in "abcdefghijklmn"],
}


def make_samples(names, is_labeled=True):
    return [Sample(name, Path(f"{name}.jpg"), (Path(f"{name}.png"),) if is_labeled else ()) for name in names]


def split_names(**splits):
    dataset = create_splits(Dataset(Path("data"), splits))
    return {split: [sample.name for sample in samples] for split, samples in dataset.splits.items()}


def assign_splits(**splits):
    return {name: split for split, names in split_names(**splits).items() for name in names}


@pytest.mark.parametrize("kind", NAME_SETS)
@pytest.mark.parametrize("source_split, expected_fractions", [("test", [0.4, 0.1, 0.5]), ("train", [0.6, 0.2, 0.2])])
def test_create_splits_is_proportional_and_stable(kind, source_split, expected_fractions):
    names, rng = NAME_SETS[kind], np.random.default_rng(0)
    splits = split_names(**{source_split: make_samples(names)})
    assert sorted(name for members in splits.values() for name in members) == sorted(names)
    assert [len(members) / len(names) for members in splits.values()] == pytest.approx(expected_fractions, abs=0.08)
    expected = assign_splits(**{source_split: make_samples(names, is_labeled=False)})
    changed_names = ["0", *(name for name in names if rng.random() < 0.9)]
    actual = assign_splits(**{source_split: make_samples(changed_names)})
    assert all(actual[name] == expected[name] for name in changed_names[1:])


@pytest.mark.parametrize("kind, max_run_count", [("photos", 3), ("recording", 50), ("timestamps", 32)])
def test_create_splits_keeps_consecutive_frames_together(kind, max_run_count):
    assignment = assign_splits(test=make_samples(NAME_SETS[kind]))
    assert sum(assignment[first] != assignment[second] for first, second in pairwise(NAME_SETS[kind])) < max_run_count


def test_create_splits_keeps_short_clips_whole():
    assignment = assign_splits(test=make_samples(f"clip{clip}_{frame}" for clip in range(20) for frame in range(10)))
    assert len({(name.split("_")[0], split) for name, split in assignment.items()}) == 20


@pytest.mark.parametrize("count", [1, 2, 3, 4, 10, 21])
@pytest.mark.parametrize("source_split", ["train", "val", "test"])
def test_create_splits_fills_every_split_and_logs_overlap(caplog, count, source_split):
    splits = split_names(**{source_split: make_samples(map(str, range(1, count + 1)))})
    assert all(splits[split] for split in ("train", "val", "test"))
    assert (sum(map(len, splits.values())) > count) == ("overlap" in caplog.text) == (count < 3)


@pytest.mark.parametrize("labeled_count", [1, 2, 40])
def test_create_splits_puts_unlabeled_images_in_train(labeled_count):
    labeled_names, unlabeled_names = NAME_SETS["photos"][:labeled_count], NAME_SETS["words"]
    splits = split_names(test=make_samples(labeled_names) + make_samples(unlabeled_names, is_labeled=False))
    assert set(unlabeled_names) <= set(splits["train"]) and set(splits["test"]) <= set(labeled_names)
    assert set(splits["test"]).isdisjoint(splits["train"] + splits["val"])


@pytest.mark.parametrize("kept_split, divided_split", [("test", "train"), ("train", "val"), ("test", "val")])
def test_create_splits_divides_only_one_existing_split(kept_split, divided_split):
    splits = split_names(**{kept_split: make_samples("ab"), divided_split: make_samples(NAME_SETS["photos"])})
    assert splits.pop(kept_split) == ["a", "b"]
    first, second = splits.values()
    assert first and second and sorted(first + second) == NAME_SETS["photos"]
