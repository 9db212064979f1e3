"""Write a dataset of synthetic images with known boundaries: python demo/synthetic_dataset.py OUTPUT_DIRECTORY"""

import sys
from pathlib import Path

from PIL import Image

from edgekit.datasets.synthetic import make_synthetic_sample

IMAGE_SIZE = (192, 256)
# The demo checkpoint is trained on seeds from 1,000,000 up, so these are disjoint from its training set.
SEEDS_BY_SPLIT = {"train": range(1000, 1060), "val": range(2000, 2020), "test": range(3000, 3100)}


def write_synthetic_dataset(
    output_directory: Path, seeds_by_split: dict[str, range] = SEEDS_BY_SPLIT, size: tuple[int, int] = IMAGE_SIZE
) -> None:
    for split, seeds in seeds_by_split.items():
        for seed in seeds:
            for subdirectory, pixels in zip(("images", "labels"), make_synthetic_sample(seed, *size), strict=True):
                path = output_directory / subdirectory / split / f"{seed}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(path)


if __name__ == "__main__":
    write_synthetic_dataset(Path(sys.argv[1]))
