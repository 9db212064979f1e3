"""Train, val and test splits for a dataset that lacks them.

A sample's split depends only on its own file name, so adding or removing files moves no other file. Names that differ
only in their last number form a sequence, such as the frames of a video. A sequence is cut into blocks of consecutive
numbers, which alternate between train and test, and the end of each train block is val.
"""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass

from edgekit.core.files import compute_sha256
from edgekit.datasets.dataset import SPLITS, Dataset, Sample

logger = logging.getLogger(__name__)

HELD_OUT_FRACTION = 0.2
MIN_BLOCK_LENGTH = 20  # Then 40 consecutive files cover all splits.
MAX_BLOCK_LENGTH = 160  # Blocks double in length along a recording, which leaves fewer frames next to another split.
# Still cameras number their files with a counter that starts anywhere, so a high number implies no long sequence.
PHOTO_PREFIX_PATTERN = re.compile(r"_?(img|dsc[fn]?|dji|gopr|p)_?")
UNIX_TIME_PATTERN = re.compile(r"(\D*)(1\d{9})(?:\.?\d{3,9})?\D*")
FRAME_NUMBER_PATTERN = re.compile(r"(.*?)(\d+)\D*")
ROBOFLOW_SUFFIX_PATTERN = re.compile(r"\.rf\.[0-9a-f]+$")


@dataclass(frozen=True, order=True)
class SequencePosition:
    sequence_hash: float
    """From 0 to 1."""
    number: int
    is_alternate_block: bool
    block_offset: float
    """From 0 at the start of the block to 1 at its end."""


def create_splits(dataset: Dataset) -> Dataset:
    """Return `dataset` with train, val and test splits, which are disjoint unless there are too few images.

    A single split other than train is halved for test. Otherwise a missing test split is half of val or a fifth of
    train, and a missing train split is half of val. A missing val split is a fifth of train.
    """
    splits = {split: samples for split, samples in dataset.splits.items() if samples}
    if not (missing_splits := [split for split in SPLITS if split not in splits]):
        return dataset
    if len(splits) == 1:
        ((source_split, samples),) = splits.items()
        if source_split == "train":
            splits["train"], splits["test"] = _hold_out(samples, _is_before_block_end, HELD_OUT_FRACTION, 2)
        else:
            splits["train"], splits["test"] = _hold_out(samples, _is_alternate_block, 0.5, 2)
        if _select_labeled(samples) and not _select_labeled(splits["train"]):
            splits["val"] = splits["train"]  # The only labeled image is in test.
        else:
            splits["train"], splits["val"] = _hold_out(splits["train"], _is_block_end, HELD_OUT_FRACTION)
    elif "val" in missing_splits:
        splits["train"], splits["val"] = _hold_out(splits["train"], _is_block_end, HELD_OUT_FRACTION)
    elif "test" in missing_splits:
        splits["val"], splits["test"] = _hold_out(splits["val"], _is_alternate_block, 0.5)
    else:
        splits["train"], splits["val"] = _hold_out(splits["val"], _is_alternate_block, 0.5)
    sizes = ", ".join(f"{len(splits[split])} {split}" for split in SPLITS)
    logger.warning(f"{dataset.root} has no {' or '.join(missing_splits)} split: using {sizes} images.")
    if sum(map(len, splits.values())) > sum(map(len, dataset.splits.values())):
        logger.warning(f"{dataset.root} has too few images for disjoint splits: the splits overlap.")
    return Dataset(dataset.root, {split: splits[split] for split in SPLITS})


def get_sequence_position(sample: Sample) -> SequencePosition:
    # The stem, unlike the name, is the same for augmented copies of an image.
    stem = ROBOFLOW_SUFFIX_PATTERN.sub("", sample.image_path.stem.casefold() if sample.image_path else sample.name)
    time_match = UNIX_TIME_PATTERN.fullmatch(stem)
    match = time_match or FRAME_NUMBER_PATTERN.fullmatch(stem)
    prefix = match[1] if match else stem
    digest = bytes.fromhex(compute_sha256(prefix.encode(errors="surrogateescape")))
    number = int(match[2]) if match else digest[2] % MIN_BLOCK_LENGTH + 1
    index, block_length = max(number - 1, 0), MIN_BLOCK_LENGTH
    if not (time_match or PHOTO_PREFIX_PATTERN.fullmatch(prefix)):
        while block_length < MAX_BLOCK_LENGTH and index >= 8 * block_length:
            block_length *= 2
    block_index, offset = divmod(index, block_length)
    sequence_hash = int.from_bytes(digest[4:8], "big") / 2**32
    return SequencePosition(sequence_hash, number, (block_index + digest[0]) % 2 == 1, (offset + 0.5) / block_length)


def _is_alternate_block(position: SequencePosition) -> bool:
    return position.is_alternate_block


def _is_block_end(position: SequencePosition) -> bool:
    return position.block_offset > 1 - HELD_OUT_FRACTION


def _is_before_block_end(position: SequencePosition) -> bool:
    return 1 - 2 * HELD_OUT_FRACTION < position.block_offset < 1 - HELD_OUT_FRACTION


def _select_labeled(samples: list[Sample]) -> list[Sample]:
    return [sample for sample in samples if sample.label_paths]


def _hold_out(
    samples: list[Sample], is_held_out: Callable[[SequencePosition], bool], fraction: float, min_remaining: int = 1
) -> tuple[list[Sample], list[Sample]]:
    """Return the remaining and the held-out samples. If any sample has a label, only labeled ones are held out.

    If `is_held_out` would select none or leave fewer than `min_remaining`, about `fraction` of the sequences are held
    out instead, or else the last `fraction` of the samples.
    """
    positions = {sample.name: get_sequence_position(sample) for sample in _select_labeled(samples) or samples}
    # Augmented copies of an image have the same position, and must not be separated.
    candidates = sorted(set(positions.values()))
    max_count = max(1, len(candidates) - min_remaining)
    selections = (
        [position for position in candidates if is_held_out(position)],
        [position for position in candidates if position.sequence_hash < fraction],
        candidates[-max(1, min(max_count, round(fraction * len(candidates)))) :],
    )
    selected = next(set(selection) for selection in selections if 0 < len(selection) <= max_count)
    remaining = [sample for sample in samples if positions.get(sample.name) not in selected]
    return remaining or samples, [sample for sample in samples if positions.get(sample.name) in selected]
