"""5×5 depthwise convolution with a fast backward pass on the CPU.

oneDNN's optimized kernel for a depthwise weight gradient supports windows up to three columns wide. For wider ones,
torch is over ten times slower. So the gradient is assembled from the window's left and right three columns.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional, grad


def convolve_features(features: Tensor, kernel: Tensor, bias: Tensor | None, groups: int) -> Tensor:
    """Return `conv2d` of N×C×H×W `features`, zero-padded to keep H and W."""
    if not (kernel.requires_grad and features.is_cpu and kernel.shape == (groups, 1, 5, 5)):
        return functional.conv2d(features, kernel, bias, padding=kernel.shape[-1] // 2, groups=groups)
    output: Tensor = Depthwise5x5Function.apply(features, kernel)
    return output if bias is None else output + bias[:, None, None]


class Depthwise5x5Function(torch.autograd.Function):
    """Under autocast, the inputs are cast before `forward`, because autocast does not apply to `backward`."""

    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.bfloat16)  # type: ignore[untyped-decorator]
    def forward(context: Any, features: Tensor, kernel: Tensor) -> Tensor:
        context.save_for_backward(features, kernel)
        return functional.conv2d(features, kernel, padding=2, groups=len(kernel))

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor]:
        features, kernel = context.saved_tensors
        groups = len(kernel)
        left_gradient, right_gradient = (
            grad.conv2d_weight(
                functional.pad(features, padding), (groups, 1, 5, 3), output_gradient, padding=(2, 0), groups=groups
            )
            for padding in ((2, 0), (0, 2))
        )
        input_gradient = functional.conv2d(output_gradient, kernel.flip(2, 3), padding=2, groups=groups)
        return input_gradient, torch.cat([left_gradient, right_gradient[..., 1:]], dim=-1)
