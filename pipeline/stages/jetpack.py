"""A graph and a trtexec command for a board that builds its engine without Python."""

from pathlib import Path

from edgekit.core.onnx_model import load_model
from edgekit.deploy.engine.trtexec import find_jetpack, prepare_trtexec_build
from edgekit.options.engine import EngineOptions
from edgekit.pipeline.engine_factory import apply_strong_types
from edgekit.pipeline.workspace.manifest import ArtifactRecord
from edgekit.pipeline.workspace.workspace import Workspace

JETPACK_MODEL_NAME = "model.jetpack.onnx"


def write_jetpack_model(
    workspace: Workspace, parent: ArtifactRecord, jetpack: str, options: EngineOptions
) -> tuple[Path, str]:
    """Write the graph for a JetPack release. Return its path, and the command that builds it on the board."""
    model = load_model(workspace.get_path(parent))
    model = apply_strong_types(model) if find_jetpack(jetpack).is_strongly_typed else model
    graph, command = prepare_trtexec_build(model, jetpack, options, JETPACK_MODEL_NAME)
    workspace.write_files({JETPACK_MODEL_NAME: graph.SerializeToString()})
    return workspace.directory / JETPACK_MODEL_NAME, command
