"""Choosing a stage's dataset: the `data` option, then the workspace's, then EDGEKIT_DATA, then BSDS500."""

import logging
import os
from pathlib import Path

from edgekit.core.errors import InputError
from edgekit.core.files import replace_surrogates
from edgekit.core.option_names import format_option
from edgekit.options.workspace import StageOptions
from edgekit.pipeline.workspace.manifest import DatasetSettings
from edgekit.pipeline.workspace.workspace import Workspace

logger = logging.getLogger(__name__)


def merge_dataset_settings(workspace: Workspace, options: StageOptions) -> DatasetSettings:
    """Return the workspace's settings, overridden by `options`. Another dataset keeps only the input range."""
    stored = workspace.manifest.dataset
    given = {name: value for name in DatasetSettings.model_fields if (value := getattr(options, name))}
    if options.data:
        given["data"] = format_dataset_path(workspace, Path(options.data))
        stored = stored if given["data"] == stored.data else DatasetSettings(input_range=stored.input_range)
    return stored.model_copy(update=given)


def inherit_dataset_settings(workspace: Workspace, model_path: Path) -> None:
    """Give a workspace that has no dataset the settings of the workspace that its input model is in."""
    if workspace.manifest.dataset == DatasetSettings():
        settings = Workspace(model_path.parent).manifest.dataset
        path = format_dataset_path(workspace, model_path.parent / settings.data) if settings.data else None
        workspace.manifest.dataset = settings.model_copy(update={"data": path})


def resolve_dataset_path(workspace: Workspace, options: StageOptions) -> Path | None:
    """Return the dataset's path, or None for the BSDS500 download."""
    if options.data:
        return Path(options.data)
    stored_path, environment_path = workspace.manifest.dataset.data, get_environment_dataset()
    if stored_path is None:
        return environment_path
    if (path := workspace.directory / stored_path).exists():
        logger.info(f"Using the workspace's dataset, {path}.")
        return path
    if environment_path is None:
        raise InputError(
            f"The workspace's dataset {path} does not exist on this machine.",
            f"Set {format_option('data')} to its location here, or to another dataset.",
        )
    logger.warning(f"The workspace's dataset {path} does not exist. Using EDGEKIT_DATA, {environment_path}.")
    return environment_path


def get_environment_dataset() -> Path | None:
    return Path(value) if (value := os.environ.get("EDGEKIT_DATA")) else None


def format_dataset_path(workspace: Workspace, path: Path) -> str:
    """Return the path to store. One inside the workspace is relative, so that it moves with it."""
    path, directory = path.resolve(), workspace.directory.resolve()
    return replace_surrogates(path.relative_to(directory).as_posix() if path.is_relative_to(directory) else str(path))
