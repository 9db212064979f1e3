import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, sparse
from scipy.io import savemat

from edgekit.core.errors import InputError
from edgekit.datasets.dataset import Sample
from edgekit.datasets.labels import read_consensus, read_labels
from edgekit.datasets.regions import find_region_boundaries, is_thin
from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.evaluation.ground_truth import load_thin_labels
from edgekit.models.training.supervised import _prepare_sample
from edgekit.options.inputs import InputOptions

LABELS = [make_synthetic_sample(seed, 96, 128)[1] for seed in range(5)]
LABEL = LABELS[0]
ROWS, COLUMNS = np.indices(LABEL.shape)
DISK = np.hypot(ROWS - 40, COLUMNS - 50) < 30
CLASS_IDS = np.uint8(np.where(DISK, 1, 2 * (COLUMNS > 60)))
BOUNDARIES = InputOptions(label_boundaries=True)


def paint(mask, foreground, background):
    return np.where(mask[..., None], np.uint8(foreground), np.uint8(background)).squeeze()


def make_palette_image(indices, palette):
    image = Image.fromarray(np.uint8(indices)).convert("P")
    image.putpalette(palette)
    return image


def write_label(path, content):
    if path.suffix == ".mat":
        savemat(path, content)
    elif path.suffix == ".npy":
        np.save(path, content)
    else:
        (content if isinstance(content, Image.Image) else Image.fromarray(content)).save(path)
    return [path]


ENCODERS = {
    "bilevel.png": lambda label: label,
    "one.png": lambda label: paint(label, 1, 0),
    "gray.gif": lambda label: paint(label, 128, 0),
    "one_based.png": lambda label: paint(label, 2, 1),
    "inverted.png": lambda label: paint(label, 0, 255),
    "inverted_one.png": lambda label: paint(label, 0, 1),
    "red_on_white.png": lambda label: paint(label, [255, 0, 0], [255, 255, 255]),
    "colormap.png": lambda label: paint(label, [253, 231, 36, 255], [68, 1, 84, 255]),
    "black_layer.png": lambda label: paint(label, [0, 0, 0, 255], [0, 0, 0, 0]),
    "translucent_layer.png": lambda label: paint(label, [255, 100], [255, 0]),
    "hidden_pixels.png": lambda label: np.dstack([paint(DISK, 255, 0), paint(label, 255, 0)]),
    "palette.png": lambda label: make_palette_image(label, [255, 255, 255, 0, 0, 128]),
    "deep.png": lambda label: label * np.uint16(65535),
    "float.tif": lambda label: label * np.float32(255),
    "ringing.jpg": lambda label: paint(label, 255, 0),
    "inverted_ringing.jpg": lambda label: paint(label, 0, 255),
    "converted_jpeg.png": lambda label: np.uint8(
        np.abs(label * 255 - np.random.default_rng(0).integers(40, size=label.shape))
    ),
    "bool.npy": lambda label: label[None],
    "signed.npy": lambda label: np.where(label, 1, -1),
    "array.mat": lambda label: {"edges": label * 1.0, "version": 2},
    "sparse.mat": lambda label: {"edges": sparse.csc_array(label * 1.0)},
    "struct.mat": lambda label: {"groundTruth": {"Boundaries": label}},
    "cell.mat": lambda label: {"groundTruth": np.array([{"Segmentation": CLASS_IDS, "Boundaries": label}])},
}


@pytest.mark.parametrize("name", ENCODERS)
def test_read_labels_is_independent_of_encoding(tmp_path, name):
    for label in LABELS[:2]:
        paths = write_label(tmp_path / name, ENCODERS[name](label))
        np.testing.assert_array_equal(read_labels(paths), [label])
        np.testing.assert_array_equal(read_consensus(paths, InputOptions()), label)


@pytest.mark.parametrize("color", [0, 255, [0, 0, 0, 0]])
def test_read_labels_returns_empty_mask_for_uniform_file(tmp_path, color):
    assert not read_labels(write_label(tmp_path / "a.png", paint(LABEL, color, color)))[0].any()


def test_read_labels_treats_transparent_margin_as_background(tmp_path):
    pixels = np.dstack([paint(LABEL | (COLUMNS < 20), 0, 255), paint(COLUMNS < 20, 0, 255)])
    np.testing.assert_array_equal(read_labels(write_label(tmp_path / "a.png", pixels)), [LABEL & (COLUMNS >= 20)])


@pytest.mark.parametrize("name, scale", [("a.png", np.uint8(51)), ("a.tif", np.uint16(13107)), ("a.npy", 0.2)])
def test_averaged_label_needs_threshold_for_scoring_and_stays_soft_for_training(tmp_path, name, scale):
    counts = np.sum([LABEL, LABEL, LABEL & DISK, *LABELS[1:3]], axis=0, dtype=np.uint8)
    paths, options = write_label(tmp_path / name, counts * scale), InputOptions(label_threshold=0.4)
    with pytest.raises(InputError, match=r"averaged.*label_threshold"):
        read_labels(paths)
    np.testing.assert_array_equal(read_labels(paths, options), [counts >= 2])
    np.testing.assert_allclose(read_consensus(paths, options), counts / 5, atol=1e-6)


def test_single_level_label_is_a_fraction_of_white_in_soft_dataset(tmp_path):
    paths = write_label(tmp_path / "label.png", paint(LABEL, 51, 0))
    assert not read_labels(paths, InputOptions(label_threshold=0.4))[0].any()
    sample = Sample("a", write_label(tmp_path / "a.png", paint(DISK, 255, 0))[0], tuple(paths))
    np.testing.assert_allclose(_prepare_sample(sample, 128, None, is_dataset_soft=True)[..., 3], LABEL / 5, atol=1e-6)


def test_class_indices_on_lines_need_threshold_for_training_too(tmp_path):
    paths = write_label(tmp_path / "a.png", LABEL * (CLASS_IDS + 1))
    with pytest.raises(InputError, match=r"label_threshold=0\.003"):
        read_consensus(paths, InputOptions())
    np.testing.assert_array_equal(read_consensus(paths, InputOptions(label_threshold=0.003)), LABEL)


def test_class_indices_beside_white_are_not_removed_as_noise(tmp_path):
    with pytest.raises(InputError, match="class indices"):
        read_labels(write_label(tmp_path / "a.png", LABEL * np.uint8([1, 255, 2])[CLASS_IDS]))


SMALL_DISKS = np.hypot(ROWS % 32 - 16, COLUMNS % 32 - 16) < 6
MASKS = {
    "binary.png": (DISK, DISK),
    "mostly_white.png": (~DISK, DISK),
    "small_objects.png": (SMALL_DISKS, SMALL_DISKS),
    "ringing.jpg": (paint(DISK, 255, 0), DISK),
    "layer.png": (np.dstack([CLASS_IDS * ~DISK, paint(DISK, 255, 0)]), DISK),
    "classes.png": (CLASS_IDS, CLASS_IDS),
    "sparse_ids.png": (np.uint8([0, 200, 1])[CLASS_IDS], CLASS_IDS),
    "palette.png": (make_palette_image(CLASS_IDS, [128, 0, 0, 0, 128, 0, 0, 0, 128]), CLASS_IDS),
    "instances.npy": (CLASS_IDS * np.int32(100_000), CLASS_IDS),
}


@pytest.mark.parametrize("name", MASKS)
def test_segmentation_mask_needs_label_boundaries(tmp_path, name):
    content, region_ids = MASKS[name]
    paths = write_label(tmp_path / name, content)
    with pytest.raises(InputError, match=rf"{name} has filled regions.*label_boundaries"):
        read_consensus(paths, InputOptions())
    np.testing.assert_array_equal(read_labels(paths, BOUNDARIES), [find_region_boundaries(region_ids)])


def test_antialiased_mask_needs_threshold(tmp_path):
    pixels = ndimage.gaussian_filter(paint(DISK, 255, 0), 1)
    paths = write_label(tmp_path / "a.png", pixels)
    with pytest.raises(InputError, match=r"blended.*label_threshold"):
        read_labels(paths, BOUNDARIES)
    labels = read_labels(paths, InputOptions(label_boundaries=True, label_threshold=0.5))
    np.testing.assert_array_equal(labels, [find_region_boundaries(pixels >= 127)])


@pytest.mark.parametrize("content, cause", [(np.where(LABEL, np.nan, 0), "NaN"), (np.stack(LABELS), "one HxW array")])
def test_read_labels_rejects_invalid_array(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_labels(write_label(tmp_path / "a.npy", content))


@pytest.mark.parametrize("width", [1, 2, 3, 5])
def test_load_thin_labels_thins_only_wide_lines_and_logs_once(tmp_path, caplog, width):
    for index, label in enumerate(LABELS):
        wide_label = ndimage.binary_dilation(label, np.ones((width, width)))
        sample = Sample(str(index), None, tuple(write_label(tmp_path / f"{index}.png", wide_label)))
        (thin_label,) = load_thin_labels(sample, label, "map")
        assert is_thin(thin_label) and 0.6 < thin_label.sum() / label.sum() <= 1
        assert not (thin_label & ~wide_label).any() and np.array_equal(thin_label, label) == (width == 1)
    assert caplog.text.count("thinning") == (width > 1)


def test_content_hash_depends_on_each_option(tmp_path):
    paths = tuple(write_label(tmp_path / "a.png", LABEL))
    all_options = [InputOptions(), BOUNDARIES, InputOptions(label_threshold=0.5), InputOptions(input_range=(0, 9))]
    assert len({Sample("a", None, paths, options).content_hash for options in all_options}) == 4
