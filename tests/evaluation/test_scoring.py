import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.io import savemat
from support import CHECKPOINT, write_synthetic_dataset

from edgekit.core.images import read_grayscale

IMAGE_SIZE = (120, 140)
WRITERS_BY_SUFFIX = {
    "png": lambda path, pixels: Image.fromarray(pixels.astype(np.uint16) * 257).save(path),
    "PNG": lambda path, pixels: Image.fromarray(pixels).convert("RGBA").save(path),
    "npy": lambda path, pixels: np.save(path, pixels[None] / 255),
    "mat": lambda path, pixels: savemat(path, {"img": pixels}),
}


@pytest.fixture
def dataset_directory(tmp_path):
    write_synthetic_dataset(tmp_path / "data", {"train": range(1, 3), "test": range(5, 8)}, IMAGE_SIZE)
    return tmp_path / "data"


@pytest.fixture
def edge_map_directory(dataset_directory, tmp_path):
    """Blurred, noisy copies of the test labels, as 8-bit PNG files."""
    directory = tmp_path / "edge_maps"
    directory.mkdir()
    noise = np.random.default_rng(0).random(IMAGE_SIZE) / 3
    for label_path in (dataset_directory / "labels/test").iterdir():
        edge_map = ndimage.gaussian_filter(read_grayscale(label_path), 1) * 1.5 + noise
        Image.fromarray(np.uint8(edge_map.clip(0, 1) * 255)).save(directory / label_path.name)
    return directory


@pytest.fixture
def run_eval(run_cli, dataset_directory, edge_map_directory):
    def run_command(expected_status=0):
        arguments = ("eval", edge_map_directory, "--data", dataset_directory, "--json")
        return run_cli(*arguments, expected_status=expected_status)

    return run_command


def get_metrics(result):
    return {key: result.json[key] for key in ("ods", "ois", "ap")}


@pytest.mark.parametrize("suffix", WRITERS_BY_SUFFIX)
def test_score_directory_is_independent_of_file_format(run_eval, dataset_directory, edge_map_directory, suffix):
    expected_metrics = get_metrics(run_eval())
    assert expected_metrics["ods"] > 0.7
    for path in list(edge_map_directory.iterdir()):
        pixels = np.array(Image.open(path))
        path.unlink()
        WRITERS_BY_SUFFIX[suffix](path.with_suffix(f".{suffix}"), pixels)
    for name in ("Thumbs.db", "._5.png", "curves.png"):
        (edge_map_directory / name).write_bytes(b"unrelated")
    (dataset_directory / "labels/test/.DS_Store").write_bytes(b"unrelated")
    (dataset_directory / "labels").rename(dataset_directory / "Labels")
    assert get_metrics(run_eval()) == expected_metrics


@pytest.mark.parametrize(
    "corrupt_edge_map, expected_text",
    [
        (lambda edge_map: edge_map[:-1], "119x140"),
        (lambda edge_map: edge_map * np.nan, "NaN"),
        (lambda edge_map: edge_map * 9 - 4, "logits"),
        (lambda edge_map: edge_map * 255, "Divide"),
        (lambda edge_map: 1 - edge_map, "dark edges on white"),
        (lambda edge_map: np.stack([edge_map, edge_map]), "one HxW array"),
    ],
)
def test_score_directory_rejects_invalid_edge_map(run_eval, edge_map_directory, corrupt_edge_map, expected_text):
    np.save(edge_map_directory / "6.npy", corrupt_edge_map(read_grayscale(edge_map_directory / "6.png")))
    assert "same stem" in run_eval(expected_status=2).stderr
    (edge_map_directory / "6.png").unlink()
    stderr = run_eval(expected_status=2).stderr
    assert "6.npy" in stderr and expected_text in stderr


def test_score_directory_requires_edge_map_only_for_labeled_images(run_eval, dataset_directory, edge_map_directory):
    (edge_map_directory / "6.png").unlink()
    assert "6.png" in run_eval(expected_status=2).stderr
    (dataset_directory / "labels/test/6.png").unlink()
    result = run_eval()
    assert result.json["images"] == 2 and "Skipping 1 of the 3" in result.stderr


def test_score_directory_rejects_labels_only_if_all_are_empty(run_eval, dataset_directory):
    for name, expected_status in (("5", 0), ("6", 0), ("7", 2)):
        Image.fromarray(np.zeros(IMAGE_SIZE, np.uint8)).save(dataset_directory / f"labels/test/{name}.png")
        stderr = run_eval(expected_status).stderr
    assert "all 3 scored images are empty" in stderr


def test_score_directory_is_independent_of_thread_count(run_eval, monkeypatch):
    monkeypatch.setattr("edgekit.core.parallel.get_core_count", lambda: 1)
    expected_stdout = run_eval().stdout
    monkeypatch.setattr("edgekit.core.parallel.get_core_count", lambda: 5)
    assert run_eval().stdout == expected_stdout


def test_eval_compares_targets_and_writes_plot(run_cli, quantized_workspace, tmp_path):
    targets = [CHECKPOINT, quantized_workspace / "model.onnx", "canny"]
    result = run_cli("eval", *targets, "--images", 6, "--plot", "pr.png", "--json")
    checkpoint_scores, onnx_scores, canny_scores = result.json["targets"]
    assert onnx_scores["ods"] == pytest.approx(checkpoint_scores["ods"], abs=2e-4)
    assert canny_scores["interval"][0] < canny_scores["drift"] < canny_scores["interval"][1] < 0
    f_measures = [row["f"] for row in canny_scores["per_image"]]
    assert f_measures == sorted(f_measures)
    assert Image.open("pr.png").width > 500
    assert "0.0075 of the diagonal" in run_cli("eval", "canny", "--images", 1, "--per-image", "--plot", "pr.png").stdout
    (tmp_path / "untracked.png").write_text("user data")
    run_cli("eval", "canny", "--plot", "untracked.png", expected_status=2)
