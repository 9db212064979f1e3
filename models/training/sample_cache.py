"""An on-disk cache of training samples: images stacked with their targets."""

import io
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from edgekit.core.files import write_atomically
from edgekit.core.progress import track_progress
from edgekit.core.types import Array
from edgekit.models.device import get_device

Source = TypeVar("Source")


class SampleCache(Sequence[Array]):
    """H×W×C float16 samples whose first three channels are RGB. Those missing from `directory` are computed."""

    def __init__(self, sources: Sequence[Source], prepare_sample: Callable[[Source], Array], directory: Path) -> None:
        self._paths = [directory / f"{index}.npy" for index in range(len(sources))]
        missing = [(source, path) for source, path in zip(sources, self._paths, strict=True) if not path.is_file()]
        for source, path in track_progress(missing, f"Preparing {directory.name} samples"):
            buffer = io.BytesIO()
            np.save(buffer, prepare_sample(source).astype(np.float16))
            write_atomically(path, buffer.getvalue())

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> Array:  # type: ignore[override]
        sample: Array = np.load(self._paths[index])
        return sample


def collate_samples(samples: Iterable[Array]) -> Tensor:
    """Return an N×H×W×C fp32 batch on the training device."""
    return torch.from_numpy(np.array(list(samples), np.float32)).to(get_device())
