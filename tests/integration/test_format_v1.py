"""A workspace of format 1 opens whole.

Commit 97e63c1 wrote tests/data/workspace-v1.tar.xz from demo/tiny.pth and the synthetic test dataset, with
`edgekit run tiny.pth --minutes 0.3 --max-drift 0.05 --size 160x192`. The archive omits report.html and the 8 MB
model.plan, but has the plan's metadata.
"""

import json
import shutil
from pathlib import Path

import pytest
from fakes import fake_gpu
from support import ROOT

from edgekit.core.files import compute_sha256
from edgekit.deploy.engine.metadata import EngineMetadata


@pytest.fixture
def stored_records(tmp_path):
    shutil.unpack_archive(ROOT / "tests/data/workspace-v1.tar.xz", tmp_path, filter="data")
    return json.loads((tmp_path / "edgekit.json").read_text())["artifacts"]


def test_inspect_returns_every_stored_field(run_cli, stored_records):
    stages = run_cli("inspect", "model.int8.onnx", "--json").json["stages"]
    assert [stage["stage"] for stage in stages] == ["checkpoint", "export", "prune", "quantize"]
    for stage in stages:
        expected = stored_records[stage["name"]]
        if drift := expected["drift"]:
            drift["resolved"] &= drift["interval"][0] >= -drift["budget"]
        assert {key: stage[key] for key in expected} == expected


def test_record_whose_ancestor_was_dropped_is_unverified(run_cli, stored_records):
    manifest = json.loads(Path("edgekit.json").read_text())
    del manifest["artifacts"]["model.onnx"]
    Path("edgekit.json").write_text(json.dumps(manifest))
    stages = run_cli("inspect", "model.int8.onnx", "--json").json["stages"]
    assert [stage["status"] for stage in stages] == ["unverified", "unverified"]


def test_stored_pruning_is_reused(run_cli, stored_records):
    result = run_cli("prune", "--minutes", 0.3, "--max-drift", 0.05, "--images", 4)
    assert "model.pruned.onnx is up to date" in result.stderr
    assert compute_sha256(Path("model.pruned.pth")) == stored_records["model.pruned.pth"]["sha256"]


def test_engine_metadata_round_trips(stored_records, tmp_path):
    content = (tmp_path / "model.plan.json").read_text()
    assert json.loads(EngineMetadata.model_validate_json(content).model_dump_json()) == json.loads(content)


def test_report_shows_stored_scores_and_images(run_cli, stored_records):
    run_cli("report", expected_status=None)
    page = Path("report.html").read_text()
    assert f"{stored_records['model.int8.onnx']['accuracy']['ods']:.4f}" in page
    assert page.count("data:image/jpeg") == 16 and page.count("data:image/svg") == 5


def test_build_continues_stored_lineage(run_cli, stored_records, monkeypatch):
    fake_gpu.install_fake_gpu(monkeypatch)
    *_, quantized, engine = run_cli("build", "model.int8.onnx", "--json").json["stages"]
    assert engine["status"] == "passed" and quantized["sha256"] == stored_records["model.int8.onnx"]["sha256"]
    assert engine["drift"]["total"] == pytest.approx(quantized["drift"]["total"], abs=0.002)


def test_pruned_checkpoint_keeps_its_score(run_cli, stored_records):
    expected = stored_records["model.pruned.pth"]["accuracy"]["ods"]
    assert run_cli("eval", "model.pruned.pth", "--json").json["ods"] == pytest.approx(expected, abs=2e-4)
