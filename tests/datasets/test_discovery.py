import shutil

import pytest
from support import write_synthetic_dataset

from edgekit.core.errors import InputError
from edgekit.datasets.discovery import open_dataset
from edgekit.options.inputs import InputOptions


@pytest.fixture
def dataset_directory(tmp_path):
    write_synthetic_dataset(tmp_path / "data", {"train": range(1, 3), "test": range(5, 8)}, (16, 16))
    return tmp_path / "data"


@pytest.mark.parametrize("relative_path", ["", "images", "images/test", "labels/train", ".."])
def test_open_dataset_finds_root_from_any_level(dataset_directory, relative_path):
    samples = open_dataset(dataset_directory / relative_path).get_labeled_samples("test")
    assert [sample.name for sample in samples] == ["5", "6", "7"]


@pytest.mark.parametrize("label_pattern", ["{annotator}/{name}.png", "{name}/{annotator}.png"])
def test_open_dataset_groups_annotators_without_splits(dataset_directory, tmp_path, label_pattern):
    root = tmp_path / "unsplit"
    shutil.copytree(dataset_directory / "images/test", root / "images")
    for source_path in (dataset_directory / "labels/test").iterdir():
        for annotator in "ab":
            label_path = root / "labels" / label_pattern.format(annotator=annotator, name=source_path.stem)
            label_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source_path, label_path)
    assert [len(sample.label_paths) for sample in open_dataset(root).get_labeled_samples("test")] == [2, 2, 2]


def create_files(root, relative_paths):
    for path in (root / relative_path for relative_path in relative_paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


@pytest.mark.parametrize(
    "relative_paths, expected_label_counts",
    [
        ("gt/a.png gt/b.jpg gt/a.jpg gt/first_try/a.png gt/first_try/c.png", {"a": 1, "b": 1}),
        ("gt/x/a.png gt/y/a.png gt/x_backup/a.png gt/legend.png images/a.jpg", {"a": 2}),
        ("gt/a/x.png gt/a/y.png gt/b.png gt/notes/a.png images/a.jpg images/b.jpg", {"a": 2, "b": 1}),
        ("gt/a/x.png gt/a/y.png gt/b/x.png gt/c/y.png", {"a": 2, "b": 1, "c": 1}),
        ("gt/a/0.png gt/a/1.png gt/a/2.png gt/b/0.png", {"a": 3, "b": 1}),
        ("gt/x/a.png gt/x/b.png gt/x/c.png gt/y/a.png", {"a": 2, "b": 1, "c": 1}),
        ("gt/user1/a.png gt/user2/a.png gt/user3/a.png", {"a": 3}),
        ("images/a.jpg edge_maps/a.png", {"a": 0}),
    ],
)
def test_open_dataset_groups_labels(tmp_path, relative_paths, expected_label_counts):
    create_files(tmp_path, relative_paths.split())
    samples = open_dataset(tmp_path).splits["test"]
    assert {sample.name: len(sample.label_paths) for sample in samples} == expected_label_counts


@pytest.mark.parametrize("relative_path", ["", "edges", "edges/imgs/test/rgbr"])
def test_open_dataset_reads_biped_layout(tmp_path, relative_path):
    for directory, suffix in (("imgs", "jpg"), ("edge_maps", "png")):
        names = ("train/rgbr/real/a", "train/rgbr/aug/p1/a", "test/rgbr/b")
        create_files(tmp_path / "edges" / directory, [f"{name}.{suffix}" for name in names])
    (tmp_path / "edges/test_rgb.lst").write_text("rgbr/b.jpg rgbr/b.png")
    dataset = open_dataset(tmp_path / relative_path, InputOptions(label_threshold=0.5))
    (train_sample,), (test_sample,) = dataset.splits["train"], dataset.splits["test"]
    assert train_sample.label_paths == (tmp_path / "edges/edge_maps/train/rgbr/real/a.png",)
    assert test_sample.image_path.name == "b.jpg" and test_sample.options.label_threshold == 0.5


def test_open_dataset_rejects_labels_that_match_no_image(tmp_path):
    create_files(tmp_path, ["images/a.jpg", "labels/a_gt.png"])
    with pytest.raises(InputError, match=r"a_gt\.png with .*a\.jpg"):
        open_dataset(tmp_path)


def test_partly_labeled_dataset_selects_samples_before_limit(tmp_path, caplog):
    create_files(tmp_path, ["images/a.jpg", "images/b.jpg", "images/c.jpg", "labels/b.png", "labels/c.png"])
    dataset = open_dataset(tmp_path)
    assert dataset.has_labels("test") and not dataset.has_labels("val")
    assert [sample.name for sample in dataset.get_samples("test", 2)] == ["a", "b"]
    assert [sample.name for sample in dataset.get_labeled_samples("test", 1)] == ["b"]
    assert "Skipping 1 of the 3" in caplog.text
