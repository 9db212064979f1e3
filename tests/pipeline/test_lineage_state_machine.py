"""Random sequences of stages, failures, copies, renames, edits and re-exports over two workspaces.

The workspace, the gate's rules and the provenance are real. The stages' computations and the scorer are fakes: a graph
stores its own true loss of ODS, which the invariant compares with what edgekit claims.
"""

import shutil
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from support import CHECKPOINT, write_modified_checkpoint

import edgekit
from edgekit.core.onnx_model import get_metadata, load_model
from edgekit.evaluation.scoring import collect_scores
from edgekit.pipeline.diagnostics.inspection import inspect_target
from edgekit.pipeline.gates.score_cache import ScoreCache
from edgekit.pipeline.model_loading import compute_graph_identity
from edgekit.pipeline.stages.export import ExportedGraph
from edgekit.pipeline.stages.output import create_graph_output
from edgekit.pipeline.workspace.details import Details
from edgekit.pipeline.workspace.workspace import Workspace

WORKSPACES = st.sampled_from(["first", "second"])
GATES = st.sampled_from([{}, {}, {"check": False}, {"max_drift": 0.2}])
LOSSES = st.sampled_from([0.0001, 0.05])
INDICES = st.integers(0, 30)
TRUE_LOSSES = {"uniform noise": 0.7}
"""By identity. A checkpoint's is 0."""


def create_graph(origin, loss):
    model = onnx.parser.parse_model(f"""
        <ir_version: 7, opset_import: ["": 13]>
        fake_{origin} (uint8[n, h, w, 3] image) => (float[n, 1, h, w] edges) <float loss = {{{loss:.6f}}}> {{
            pixels = Cast <to = 1> (image)
            planes = Transpose <perm = [0, 3, 1, 2]> (pixels)
            mean = ReduceMean <axes = [1]> (planes)
            logits = Mul (mean, loss)
            edges = Sigmoid (logits)
        }}""")
    TRUE_LOSSES[compute_graph_identity(model)] = loss
    return model


def derive_graph(parent, added_loss):
    model = create_graph(compute_graph_identity(parent)[:8], TRUE_LOSSES[compute_graph_identity(parent)] + added_loss)
    model.metadata_props.extend(parent.metadata_props)
    return model


class LineageMachine(RuleBasedStateMachine):
    added_loss = 0
    observed_statuses = frozenset()

    def __init__(self, root, checkpoints):
        super().__init__()
        self.directory, self.checkpoints, self.counter = Path(tempfile.mkdtemp(dir=root)), checkpoints, count()

    def call_stage(self, function, workspace, *arguments, **options):
        with suppress(edgekit.GateError, edgekit.InputError):
            function(*arguments, output_directory=self.directory / workspace, force=True, **options)

    def select_file(self, index):
        paths = sorted([*self.directory.glob("*.onnx"), *self.directory.glob("*/*.onnx")])
        return paths[index % len(paths)]

    @initialize(export_gate=GATES, loss=LOSSES, prune_gate=GATES)
    def create_first_files(self, export_gate, loss, prune_gate):
        self.export("first", 0, export_gate)
        self.prune("first", loss, prune_gate)
        self.copy_file(-1)
        self.edit_graph_and_keep_metadata(-1)

    @rule(workspace=WORKSPACES, index=st.integers(0, 1), gate=GATES)
    def export(self, workspace, index, gate):
        self.call_stage(edgekit.export, workspace, self.checkpoints[index], **gate)

    @rule(workspace=WORKSPACES, loss=LOSSES, gate=GATES)
    def prune(self, workspace, loss, gate):
        self.call_stage(edgekit.prune, workspace, minutes=loss, **gate)

    @rule(workspace=WORKSPACES, index=INDICES, loss=LOSSES, gate=GATES)
    def quantize(self, workspace, index, loss, gate):
        LineageMachine.added_loss = loss
        for model in (None, self.select_file(index), self.select_file(index + 1)):
            self.call_stage(edgekit.quantize, workspace, model, precision="fp16", **gate)
            self.check_passed_implies_passed_lineage()

    @rule(index=INDICES)
    def copy_file(self, index):
        shutil.copy(self.select_file(index), self.directory / f"{next(self.counter)}.onnx")

    @rule(index=INDICES)
    def rename_file(self, index):
        self.select_file(index).rename(self.directory / f"{next(self.counter)}.onnx")

    @rule(index=INDICES)
    def edit_graph_and_keep_metadata(self, index):
        edited = derive_graph(load_model(self.select_file(index)), 0.1)
        onnx.save(edited, self.directory / f"{next(self.counter)}.onnx")

    @invariant()
    def check_passed_implies_passed_lineage(self):
        lineages = []
        for path in self.directory.glob("*.onnx"):
            description, lineage = inspect_target(str(path), None)
            if description["status"] == "passed":
                assert lineage[-1].identity == compute_graph_identity(load_model(path))
            lineages.append(lineage)
        for workspace in map(Workspace, self.directory.glob("*/")):
            for record in workspace.manifest.artifacts.values():
                lineages += [workspace.get_lineage(record)] * (record.kind == "onnx")
                if record.is_output and record.kind == "onnx" and workspace.is_intact(record):
                    assert get_metadata(load_model(workspace.get_path(record)))["status"] == record.status
                    assert (record.status == "failed") == ("rejected" in record.name)
        for root, *stages in filter(None, lineages):
            LineageMachine.observed_statuses |= {(record.stage, record.status) for record in stages}
            if stages and (last := stages[-1]).status == "passed":
                assert root.stage == "checkpoint" and {record.status for record in stages} == {"passed"}
                assert -last.drift.total == pytest.approx(TRUE_LOSSES[last.identity], abs=1e-6)
                assert TRUE_LOSSES[last.identity] <= last.total_budget


def test_nothing_is_passed_unless_its_whole_lineage_is(tmp_path, synthetic_dataset, monkeypatch):
    def score_target(cache, target, samples):
        matched = round(1e8 * (0.8 - TRUE_LOSSES.get(target.identity, 0)))
        return collect_scores(samples, np.tile([matched, 10**8], (len(samples), 99, 2)), cache.config)

    def export_student(workspace, request, weights_path):
        model = derive_graph(load_model(workspace.get_path(request.parent)), request.options["minutes"])
        return create_graph_output(request, model, Details())

    fakes = {
        "stages.export.export_checkpoint": lambda path, _: ExportedGraph(create_graph(path.stem[-8:], 0), {}, None),
        "stages.prune._train_student": lambda _, parent, options, *__: f"{parent.identity}{options.minutes}".encode(),
        "stages.prune._export_student": export_student,
        "stages.quantize.quantize_fp16": lambda model, _: derive_graph(model, LineageMachine.added_loss),
        "stages.stage_inputs.require_edges": lambda *_: None,
        "stages.stage_inputs.BSDS_SIZE": (16, 16),
        "gates.budgets.compute_drift_interval": lambda *_: (0, 0),
        "stages.output.measure_latency": lambda *_: 1.0,
        "commit.save_report_data": lambda *_: None,
        "orchestrator.can_build_engine": lambda *_: False,
        "diagnostics.inspection._check_tensorrt": lambda _: {},
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(f"edgekit.pipeline.{name}", fake)
    monkeypatch.setattr(ScoreCache, "score_target", score_target)
    monkeypatch.setenv("EDGEKIT_DATA", str(synthetic_dataset))
    checkpoints = [CHECKPOINT, write_modified_checkpoint(tmp_path / "other.pth")]

    run_state_machine_as_test(
        lambda: LineageMachine(tmp_path, checkpoints),
        settings=settings(max_examples=12, stateful_step_count=12),
    )
    statuses = {status for stage, status in LineageMachine.observed_statuses if stage == "quantize"}
    assert statuses == {"passed", "failed", "unchecked", "unverified"}
