import json

import pytest

from edgekit.core.errors import InputError
from edgekit.datasets.discovery import open_dataset
from edgekit.datasets.splits import create_splits

PAIRS = [["imgs/a 1, é.jpg", "gt/x.png"], ["imgs/b.jpg", "gt/y.png"]]
TEXT = "".join(f"{image} {label}\n" for image, label in PAIRS)


def create_files(root, rows):
    for path in (root / entry for row in rows for entry in row):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.replace("\n", " \r\n\r\n").replace("/", "\\").encode("utf-8-sig"),
        TEXT.replace("g g", "g\tg").encode("utf-16"),
        ("# image label\n" + TEXT + TEXT).encode(),
        "".join(f'"{image}","{label}"\n,\n' for image, label in PAIRS).encode(),
        json.dumps(PAIRS).encode(),
        json.dumps(PAIRS, indent=2).replace("/", "\\\\").encode("utf-8-sig"),
    ],
    ids=["plain", "windows", "utf16_tabs", "comment_duplicates", "csv", "json", "windows_json"],
)
@pytest.mark.parametrize("source", ["", "test_pair.lst"])
def test_open_dataset_reads_pair_list(tmp_path, content, source):
    create_files(tmp_path, PAIRS)
    (tmp_path / "test_pair.lst").write_bytes(content)
    actual = [[sample.image_path, *sample.label_paths] for sample in open_dataset(tmp_path / source).splits["test"]]
    assert actual == [[tmp_path / entry for entry in pair] for pair in PAIRS]


@pytest.mark.parametrize(
    "content, cause",
    [
        (TEXT + "imgs/b.jpg gt/z.png", r"line 3: .*z\.png does not exist"),
        ("image label\n" + TEXT, "line 1: 'image label' is not the path"),
        ("imgs/b.jpg 0", "line 1: '0' is not the path"),
        (json.dumps(PAIRS)[:-1], "cannot be read"),
        ('[["imgs/b.jpg", null]]', "row 1"),
        ("\n", "lists no images"),
        ("{}", "not a JSON array"),
    ],
)
def test_open_dataset_names_invalid_row(tmp_path, content, cause):
    create_files(tmp_path, PAIRS)
    (tmp_path / "test.lst").write_text(content, "utf-8")
    with pytest.raises(InputError, match=cause):
        open_dataset(tmp_path)


def test_augmented_copies_in_hed_layout_share_a_split(tmp_path):
    root = tmp_path / "HED-BSDS"
    rows = [
        [f"train/aug_data/{angle}/{number}.jpg", f"train/aug_gt/{angle}/{number}.png"]
        for angle in (0, 90, 180)
        for number in (1, 2, 3, 4)
    ]
    create_files(root, [*rows, ["test/9.jpg"]])
    (root / "train_pair.lst").write_text("\n".join(map(" ".join, rows)))
    (root / "test.lst").write_text("test/9.jpg")
    splits = create_splits(open_dataset(tmp_path)).splits
    stems = {split: "".join(sorted(sample.image_path.stem for sample in splits[split])) for split in splits}
    assert stems == {"train": "111222333", "val": "444", "test": "9"}


def test_open_dataset_rejects_several_lists_for_one_split(tmp_path):
    create_files(tmp_path, [["rgb-train.lst", "hha-train.lst"]])
    with pytest.raises(InputError, match=r"several lists for train: hha-train\.lst, rgb-train\.lst"):
        open_dataset(tmp_path)
