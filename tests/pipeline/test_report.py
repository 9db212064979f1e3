import shutil
from pathlib import Path

import onnx
import pytest
from fakes import fake_gpu
from support import CHECKPOINT


@pytest.fixture
def browser():
    if not (executable := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-background-networking"])


def test_report_renders_offline_on_phone_and_in_print(run_cli, workspace_copy, browser, small_crops):
    name = "<img src=x onerror=alert(1)> $a_b$.pth"
    shutil.copy(CHECKPOINT, name)
    run_cli("run", name, "--minutes", 0.02, "--images", 10, "--max-drift", 0.5, "--method", "max")
    page, requests = browser.new_page(offline=True, viewport={"width": 360, "height": 640}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((workspace_copy / "report.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.locator("h1").bounding_box()["y"] < 60 and name in page.locator("table").inner_text()
    assert (page.locator(".charts img").count(), page.locator(".maps img").count()) == (5, 16)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert "edgekit run '<img" in page.locator("pre").inner_text()
    page.set_viewport_size({"width": 700, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 700
    assert (workspace_copy / "report.html").stat().st_size < 5e6


def test_release_status_follows_workspace_state(run_cli, workspace_copy, monkeypatch):
    def get_headline():
        return run_cli("report", "--json", expected_status=None).json["verdict"]

    run_cli("build", "model.onnx", "--no-check")
    assert get_headline() == "Not yet: model.plan is not verified"
    fake_gpu.install_fake_gpu(monkeypatch)
    run_cli("build", "model.onnx")
    assert get_headline() == "Ship it: model.plan passed every gate"
    run_cli("build", "model.onnx", "--images", 3)
    assert get_headline().startswith("Probably")
    Path("model.plan").write_bytes(b"changed")
    shutil.rmtree(".edgekit")
    assert get_headline() == "Do not ship model.plan"
    assert run_cli("inspect", "--json").json["files"]["model.plan"] == "changed or deleted"


def test_inspect_describes_each_kind_of_file(run_cli, workspace_copy):
    graph = run_cli("inspect", "model.int8.onnx", "--json").json
    assert (graph["order"], graph["precision"], graph["tensorrt_takes_it"]) == ("carv" * 4, "int8", True)
    assert graph["convolutions"]["int8"] > graph["convolutions"]["float"] > 0
    assert [stage["stage"] for stage in graph["stages"]] == ["checkpoint", "export", "quantize"]
    assert "16/32/48/48" in run_cli("inspect", CHECKPOINT).stdout
    assert run_cli("inspect", "model.plan", "--json").json["source"] == "model.int8.onnx"

    text = '<ir_version: 7, opset_import: ["": 13]> other (float[2, 2] x) => (float y) { y = Det (x) }'
    onnx.save(onnx.parser.parse_model(text), "other.onnx")
    other = run_cli("inspect", "other.onnx", "--json").json
    assert (other["edgekit_runs_it"], other["tensorrt_takes_it"], other["stages"]) == (False, False, [])


@pytest.mark.parametrize("opset, min_version", [(13, "8.2"), (18, "10.0"), (25, None)])
def test_inspect_names_the_oldest_tensorrt_for_an_opset(run_cli, opset, min_version):
    text = f'<ir_version: 10, opset_import: ["": {opset}]> other (float[2] x) => (float[2] y) {{ y = Relu (x) }}'
    onnx.save(onnx.parser.parse_model(text), "other.onnx")
    description = run_cli("inspect", "other.onnx", "--json").json
    assert (description["oldest_tensorrt_for_opset"], description["tensorrt_takes_it"]) == (
        min_version,
        min_version is not None,
    )
