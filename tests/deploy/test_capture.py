"""Cameras, stream URLs and GStreamer pipelines. The CSI camera is a fake gst-launch-1.0 and a fake sysfs tree."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import cv2
import numpy as np
import pytest
from fakes.video_files import FRAMES, encode_video, read_video, return_red_channel

from edgekit.core.errors import InputError
from edgekit.deploy.hardware import jetson
from edgekit.deploy.inference.capture import read_frames
from edgekit.deploy.inference.rendering import EdgeRenderer
from edgekit.deploy.inference.sources import parse_video_source
from edgekit.deploy.inference.video import infer_video

FAKE_GST_LAUNCH = f"""#!{sys.executable}
import av, itertools, pathlib, sys
pathlib.Path(sys.argv[0]).with_name("arguments").write_text("\\n".join(sys.argv[1:]))
settings = dict(argument.split("=", 1) for argument in sys.argv if "=" in argument)
print("GST_ARGUS: Creating output stream", flush=True)
if settings.get("sensor-id") != "1":
    sys.exit("No cameras available")
container = av.open("pipe:" + settings["fd"], "w", "matroska")
stream = container.add_stream("ffv1", 30, width=64, height=48, pix_fmt="bgr0")
try:
    for index in itertools.count():
        frame = av.VideoFrame.from_bytes(bytes([index % 256, 20, 30, 255]) * 64 * 48, 64, 48, "rgba")
        container.mux(stream.encode(frame))
except BrokenPipeError:
    pathlib.Path(sys.argv[0]).with_name("released").touch()
"""


def record_source(text, output_path, detector=return_red_channel):
    return infer_video(detector, parse_video_source(text), output_path, EdgeRenderer())


@contextmanager
def serve_bytes(content, is_stalling=False):
    """Yield the HTTP URL of a local server that sends `content` once, and then disconnects or stalls."""
    finished = threading.Event()

    def send_content():
        with server.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + content)
            if is_stalling:
                finished.wait()

    with socket.create_server(("127.0.0.1", 0)) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=send_content, daemon=True).start()
        try:
            yield f"http://user:secret@127.0.0.1:{server.getsockname()[1]}/live?token=secret"
        finally:
            finished.set()


@pytest.fixture
def csi_board(tmp_path, monkeypatch):
    names = {0: "vi-output, imx219 9-0010", 1: "HD USB Camera", 10: "vi-output, imx477 10-001a"}
    for camera_index, name in names.items():
        (directory := tmp_path / f"root/sys/class/video4linux/video{camera_index}").mkdir(parents=True)
        (directory / "name").write_text(f"{name}\n")
    monkeypatch.setattr(jetson, "FILESYSTEM_ROOT", tmp_path / "root")
    (executable := tmp_path / "root/gst-launch-1.0").write_text(FAKE_GST_LAUNCH)
    executable.chmod(0o755)
    monkeypatch.setenv("PATH", f"{executable.parent}{os.pathsep}{os.environ['PATH']}")
    return executable.parent


def test_find_csi_sensor_id_skips_usb_cameras(csi_board):
    assert [jetson.find_csi_sensor_id(camera_index) for camera_index in (0, 1, 10, 3)] == [0, None, 1, None]


def test_csi_capture_returns_rgb_frames_and_releases_camera(csi_board):
    with closing(read_frames(parse_video_source("10"))) as frames:
        colors = [frame.image[-1, -1].tolist() for frame in itertools.islice(frames, 3)]
    assert colors == [[index, 20, 30] for index in range(3)] and (csi_board / "released").exists()


def test_infer_records_csi_camera(run_cli, quantized_workspace, csi_board):
    result = run_cli("infer", quantized_workspace / "model.int8.onnx", "/dev/video10", "--frames", 2, "--json").json
    assert result["maps"] == len(read_video("edges/camera10.mp4")[0]) == 2


def test_csi_capture_error_reports_cause(run_cli, quantized_workspace, csi_board, monkeypatch):
    command = ("infer", quantized_workspace / "model.int8.onnx", 0)
    assert "No cameras available" in run_cli(*command, expected_status=2).stderr
    monkeypatch.setenv("PATH", "")
    assert "gstreamer1.0-tools" in run_cli(*command, expected_status=4).stderr


def test_pipeline_is_passed_as_arguments_without_shell_or_appsink(csi_board, tmp_path):
    with pytest.raises(InputError, match="No cameras available"):
        record_source("filesrc location='a b' name=$HOME ! video/x-raw(memory:NVMM) ! appsink drop=1", tmp_path)
    expected = ["filesrc", "location=a b", "name=$HOME", "!", "video/x-raw(memory:NVMM)", "!", "videoconvert"]
    assert (csi_board / "arguments").read_text().splitlines()[2:9] == expected


def test_real_gstreamer_pipeline_keeps_size_color_and_timestamps():
    if not shutil.which("gst-inspect-1.0") or subprocess.run(["gst-inspect-1.0", "--exists", "matroskamux"]).returncode:
        pytest.skip("GStreamer's matroskamux is not installed")
    pipeline = "videotestsrc num-buffers=5 pattern=red ! video/x-raw, format=RGBA, width=33, height=21, framerate=10/1"
    frames = list(read_frames(parse_video_source(f"{pipeline} ! appsink")))
    assert [float(frame.timestamp) for frame in frames] == [0, 0.1, 0.2, 0.3, 0.4]
    np.testing.assert_array_equal(frames[-1].image, np.broadcast_to([255, 0, 0], (21, 33, 3)))


@pytest.mark.parametrize(
    "text, expected_kind",
    [("2", "camera"), ("/dev/video2", "camera"), ("RTSP://127.0.0.1/a.mp4", "url"), ("a ! b", "pipeline")],
)
def test_parse_video_source_prefers_existing_path(tmp_path, monkeypatch, text, expected_kind):
    monkeypatch.chdir(tmp_path)
    assert parse_video_source(text).kind == expected_kind
    if not Path(text).is_absolute():
        Path(text).mkdir(parents=True)
        assert parse_video_source(text) is None


def test_stream_that_ends_is_recorded_completely(tmp_path):
    with serve_bytes(encode_video(tmp_path / "a.ts", codec="libx264", pixel_format="yuv420p").read_bytes()) as url:
        result = record_source(url, tmp_path)
    assert (result.written_paths, result.failures) == ([tmp_path / "stream.mp4"], [])
    assert read_video(tmp_path / "stream.mp4")[1] == pytest.approx(np.arange(len(FRAMES)) / 10)


def test_stalled_stream_keeps_recording_and_hides_credentials(tmp_path, monkeypatch):
    monkeypatch.setattr("edgekit.deploy.inference.capture.STREAM_TIMEOUT_SECONDS", 0.5)
    content = encode_video(tmp_path / "a.mkv", FRAMES * 10).read_bytes()
    with serve_bytes(content[: len(content) * 9 // 10], is_stalling=True) as url:
        result = record_source(url, tmp_path)
    (failure,) = result.failures
    assert "127.0.0.1" in failure and "secret" not in failure
    assert len(read_video(tmp_path / "stream.mp4")[0]) == result.map_count > 50


@pytest.mark.parametrize("ending", ["interrupt", "disconnect"])
def test_camera_recording_is_kept(tmp_path, monkeypatch, ending):
    video_path, open_capture = encode_video(tmp_path / "a.mkv", FRAMES * 3), cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda camera_index: open_capture(str(video_path)))
    monkeypatch.setattr(jetson, "FILESYSTEM_ROOT", tmp_path)
    call_indices, previous_handler = itertools.count(), signal.getsignal(signal.SIGINT)

    def detect_edges(image):
        if next(call_indices) >= 7 and ending == "interrupt":
            # A real signal could reach a native library's handler in this process, and end the test worker.
            signal.getsignal(signal.SIGINT)(signal.SIGINT, None)
        return return_red_channel(image)

    result = record_source("0", tmp_path, detect_edges)
    assert len(read_video(tmp_path / "camera0.mp4")[0]) == result.map_count == next(call_indices)
    assert (result.map_count == 3 * len(FRAMES)) == bool(result.failures) == (ending == "disconnect")
    assert signal.getsignal(signal.SIGINT) is previous_handler
