"""Options of supervised training."""

import math
from dataclasses import dataclass
from typing import Annotated

from edgekit.options.base import Option, Options

MODEL_WIDTHS = {"pidinet": (60, 24), "pidinet-small": (30, 12), "pidinet-tiny": (20, 8)}
"""Channels of the first stage and of the heads. The `-l` variants have no dilated convolutions and no attention."""
PRESETS = {"pretrain": (0.01, 16), "finetune": (0.001, 8)}
"""Initial learning rate and batch size."""


@dataclass(frozen=True, kw_only=True)
class TrainingConfig(Options):
    title = "Training"
    preset: Annotated[
        str | None, Option("pretrain, or finetune, which is the default with a checkpoint.", choices=tuple(PRESETS))
    ] = None
    learning_rate: Annotated[
        float | None,
        Option("Initial learning rate, with cosine decay to a tenth. Default: the preset's.", "--rate", above=0),
    ] = None
    batch_size: Annotated[
        int | None,
        Option("Images per step, over all processes. Default: the preset's.", "--batch", at_least=1, at_most=1024),
    ] = None
    epochs: Annotated[int, Option("Number of epochs.", at_least=1)] = 20
    minutes: Annotated[float, Option("Time limit, into which the schedule is compressed.", above=0)] = math.inf
    long_side: Annotated[int, Option("Long side to resize each image to.", at_least=32, at_most=2048)] = 512
    crop_size: Annotated[int, Option("Maximum side of the square crops.", "--crop", at_least=16)] = 448
    positive_weight: Annotated[
        float | None, Option("Loss weight of a boundary pixel, such as 15. Default: balanced per image.", above=0)
    ] = None
    teacher_weight: Annotated[
        float, Option("Weight of the teacher's term in the loss.", "--teacher-share", at_least=0, at_most=1)
    ] = 0.5

    def get_learning_rate(self) -> float:
        return self.learning_rate or PRESETS[self.preset or "pretrain"][0]

    def get_batch_size(self) -> int:
        return self.batch_size or PRESETS[self.preset or "pretrain"][1]


@dataclass(frozen=True, kw_only=True)
class ModelSpec(Options):
    """A network to train from scratch."""

    title = "From scratch"
    variant: Annotated[
        str,
        Option(
            "Official model size, such as pidinet-tiny.",
            "--like",
            choices=tuple(name + suffix for name in MODEL_WIDTHS for suffix in ("", "-l")),
        ),
    ] = "pidinet"
    excitation: Annotated[bool, Option("Add squeeze-and-excitation to the side outputs.")] = False
    batch_norm: Annotated[bool, Option("Add batch normalization to the blocks.")] = False
