"""Least-squares reconstruction of a pruned model's feature maps, before any training.

In forward order, the dense convolutions that feed each sum are refitted jointly, so that the sum matches the teacher's.
Each fit thus also corrects the error from earlier layers. Ridge regularization toward the original weights limits
noise, which the following difference kernels would amplify.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.models.pidinet.config import get_block_names, get_side_output_stages
from edgekit.models.pidinet.network import PiDiNet
from edgekit.models.pruning.groups import KeptIndices, PruningGroup, prune_groups

RIDGE_WEIGHT = 0.03
GRADIENT_LOSS_WEIGHT = 2.0
"""The weight of a residual feature map's spatial gradient in a fit. The next block's PDC responds to that gradient."""


@torch.no_grad()
def prune_and_reconstruct(teacher: PiDiNet, kept_indices: KeptIndices, crops: Tensor) -> PiDiNet:
    """Return a pruned copy of `teacher` in training mode, refitted on N×H×W×3 `crops`."""
    student = prune_groups(teacher, kept_indices).train()
    teacher_features, features = teacher.forward_stem(crops), student.forward_stem(crops)
    has_diverged = False  # Until the first pruned group, the student's features equal the teacher's.
    teacher_outputs, student_outputs = [], []

    def compute_side_output(model: PiDiNet, stage: int, stage_features: Tensor) -> Tensor:
        return functional.interpolate(model.forward_head(stage, stage_features), crops.shape[1:3], mode="bilinear")

    for stage in range(4):
        residual_group, teacher_blocks = PruningGroup(stage, "residual"), get_block_names(teacher.config, stage)
        has_diverged |= residual_group in kept_indices
        for name in get_block_names(student.config, stage):
            block = student.get_submodule(name)
            teacher_features = teacher.get_submodule(teacher_blocks.pop(0))(teacher_features)
            # A block is also fitted to replace the pruned blocks that follow it.
            while teacher_blocks and teacher_blocks[0] in student.config.removed:
                teacher_features, has_diverged = teacher.get_submodule(teacher_blocks.pop(0))(teacher_features), True
            if has_diverged:
                _refit_block(block, features, _select_channels(teacher_features, kept_indices.get(residual_group)))
            features = block(features) if has_diverged else teacher_features
        is_stage_pruned = any(group.stage == stage for group in kept_indices)
        if stage in get_side_output_stages(student.config) and (has_diverged or is_stage_pruned):
            _refit_head(teacher, student, stage, kept_indices, teacher_features, features)
        teacher_outputs.append(compute_side_output(teacher, stage, teacher_features))
        student_outputs.append(compute_side_output(student, stage, features))
    teacher_logits = teacher.classifier(torch.cat(teacher_outputs, dim=1))
    _refit_fusion(student.classifier, torch.cat(student_outputs, dim=1), teacher_logits)
    return student


def _refit_block(block: nn.Module, features: Tensor, targets: Tensor) -> None:
    inputs = features if block.shortcut is None else functional.max_pool2d(features, 2)
    terms = [(block.get_submodule("conv2"), block.get_submodule("conv1")(inputs).relu_())]
    terms += [] if block.shortcut is None else [(block.get_submodule("shortcut"), inputs)]
    _fit_convolutions(terms, targets - block(features), GRADIENT_LOSS_WEIGHT)


def _refit_fusion(classifier: nn.Module, side_outputs: Tensor, teacher_logits: Tensor) -> None:
    """Each logit's error is weighted by the sigmoid's slope, which approximates the error in probability."""
    slope = teacher_logits.sigmoid() * (1 - teacher_logits.sigmoid())
    inputs = torch.cat([side_outputs, torch.ones_like(teacher_logits)], dim=1) * slope
    design_matrix = inputs.permute(0, 2, 3, 1).flatten(0, 2).double()
    errors = ((teacher_logits - classifier(side_outputs)) * slope).flatten().double()
    gram, correlation = design_matrix.T @ design_matrix, design_matrix.T @ errors
    update = torch.linalg.solve(gram + torch.diag(1e-3 * gram.diagonal() + 1e-12), correlation).float()
    classifier.get_parameter("weight").add_(update[:4].view(1, 4, 1, 1))
    classifier.get_parameter("bias").add_(update[4])


def _refit_head(
    teacher: PiDiNet,
    student: PiDiNet,
    stage: int,
    kept_indices: KeptIndices,
    teacher_features: Tensor,
    features: Tensor,
) -> None:
    def refit_layer(name: str, teacher_inputs: Tensor, inputs: Tensor, channels: Sequence[int] | None = None) -> Tensor:
        """Fit the student's layer to `channels` of the teacher's output, and return its new output."""
        layer = student.get_submodule(name)
        targets = _select_channels(teacher.get_submodule(name)(teacher_inputs), channels)
        _fit_convolutions([(layer, inputs)], targets - layer(inputs))
        output: Tensor = layer(inputs)
        return output

    if student.dilations:
        hidden_channels = kept_indices.get(PruningGroup(stage, "head_hidden"))
        hidden = refit_layer(f"dilations.{stage}.conv1", teacher_features.relu(), features.relu(), hidden_channels)
        dilation, teacher_features = student.dilations[stage], teacher.dilations[stage](teacher_features)
        _, *branches = dilation.children()
        targets = _select_channels(teacher_features, kept_indices.get(PruningGroup(stage, "head_output")))
        _fit_convolutions([(branch, hidden) for branch in branches], targets - dilation(features))
        features = dilation(features)
    if student.excitations:
        teacher_features, features = teacher.excitations[stage](teacher_features), student.excitations[stage](features)
    if student.attentions:
        refit_layer(f"attentions.{stage}.conv1", teacher_features.relu(), features.relu())
    reduction, teacher_reduction = (model.get_submodule(f"conv_reduces.{stage}.conv") for model in (student, teacher))
    errors = teacher_reduction(teacher_features) - reduction(features)
    # The reduction's bias is added after attention, so it cannot replace a constant component of the features.
    _fit_convolutions([(reduction, features)], errors, is_bias_frozen=bool(student.attentions))


def _select_channels(features: Tensor, channels: Sequence[int] | None) -> Tensor:
    """Return `channels` of N×C×H×W `features` in channels-last layout, or all of them for None."""
    return features if channels is None else features.permute(0, 2, 3, 1)[..., list(channels)].permute(0, 3, 1, 2)


def _fit_convolutions(
    terms: Sequence[tuple[nn.Module, Tensor]], errors: Tensor, gradient_weight: float = 0, is_bias_frozen: bool = False
) -> None:
    """Update convolutions in place by ridge regression. `terms` is (layer, input) pairs; `errors` is of their sum."""
    bias = None if is_bias_frozen else dict(terms[-1][0].named_parameters()).get("bias")
    gram = correlation = torch.zeros((), dtype=torch.float64, device=errors.device)
    for index, error in enumerate(errors):
        regressors = [_unfold_patches(layer, features[index]) for layer, features in terms]
        regressors += [] if bias is None else [torch.ones_like(error[:1])]
        design_matrix = torch.cat([_sample_rows(regressor, gradient_weight) for regressor in regressors], dim=1)
        gram = gram + (design_matrix.T @ design_matrix).double()
        correlation = correlation + (design_matrix.T @ _sample_rows(error, gradient_weight)).double()
    diagonal = gram.diagonal()
    regularizer = torch.diag(RIDGE_WEIGHT * diagonal + 1e-4 * diagonal.median() + 1e-30)
    solution = torch.linalg.solve(gram + regularizer, correlation).T.float()

    parameters = [layer.get_parameter("weight") for layer, _ in terms] + ([] if bias is None else [bias])
    updates = solution.split([parameter[0].numel() for parameter in parameters], 1)
    for parameter, update in zip(parameters, updates, strict=True):
        parameter.add_(update.reshape(parameter.shape))


def _unfold_patches(layer: nn.Module, features: Tensor) -> Tensor:
    """Return (C·taps)×H×W for C×H×W `features`: the input patch of `layer` at each pixel."""
    assert isinstance(layer, nn.Conv2d)
    if layer.kernel_size == (1, 1):
        return features
    return functional.unfold(features, 3, layer.dilation, layer.dilation).view(-1, *features.shape[1:])


def _sample_rows(features: Tensor, gradient_weight: float) -> Tensor:
    """Return rows×C for C×H×W `features`: sampled pixels, then their diagonal differences times `gradient_weight`."""
    pixels = features.permute(1, 2, 0)
    stride = 1 + len(pixels) // 48  # A large feature map has far more pixels than the fit needs.
    grids = [pixels[::stride, ::stride]]
    if gradient_weight:
        grids.append(gradient_weight * (pixels[1::stride, 1::stride] - pixels[:-1:stride, :-1:stride]))
    return torch.cat([grid.flatten(0, 1) for grid in grids])
