"""Data-parallel training under torchrun. With a single process, every function here is a no-op."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, distributed

from edgekit.core.parallel import get_rank_and_world_size
from edgekit.models.device import get_device


@contextmanager
def init_process_group() -> Iterator[None]:
    if get_rank_and_world_size()[1] == 1:
        yield
        return
    if (device := get_device()).type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
        distributed.barrier()  # No process may close its connections while another still uses them.
    finally:
        distributed.destroy_process_group()


def all_reduce_gradients(gradients: list[Tensor]) -> None:
    """Average `gradients` over all processes, in place.

    DistributedDataParallel is not used: it frees the process group while holding the GIL, which deadlocks with gloo's
    threads.
    """
    if (world_size := get_rank_and_world_size()[1]) > 1:
        buffer = torch.cat([gradient.flatten() for gradient in gradients]) / world_size
        distributed.all_reduce(buffer)
        for gradient, mean in zip(gradients, buffer.split([gradient.numel() for gradient in gradients]), strict=True):
            gradient.copy_(mean.view(gradient.shape))


def broadcast_progress(progress: float) -> float:
    """Return the `progress` of rank 0. It depends on elapsed time, which differs between processes."""
    if get_rank_and_world_size()[1] == 1:
        return progress
    buffer = torch.tensor(progress, dtype=torch.float64, device=get_device())
    distributed.broadcast(buffer, 0)
    return float(buffer)
