import os
import resource
import struct
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from fakes.video_files import FRAMES, encode_video, read_video, return_red_channel
from support import write_video

from edgekit.core.errors import InputError
from edgekit.core.images import convert_to_uint8
from edgekit.deploy import EdgeDetector
from edgekit.deploy.inference.capture import read_frames
from edgekit.deploy.inference.rendering import EdgeRenderer
from edgekit.deploy.inference.sources import parse_video_source
from edgekit.deploy.inference.video import infer_video

VARIABLE_TIMES_MS = [0, 10, 20, 33, 400, 410, 900, 2000, 2100]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def process_video(source, output, style="probability"):
    return infer_video(return_red_channel, parse_video_source(str(source)), Path(output), EdgeRenderer(style))


def read_images(path, input_range=None):
    return np.array([frame.image for frame in read_frames(parse_video_source(str(path)), input_range)], int)


def test_infer_video_writes_edge_maps_in_frame_order(run_cli, quantized_workspace):
    model_path = quantized_workspace / "model.onnx"
    write_video("Clip.MKV", FRAMES)
    assert run_cli("infer", model_path, "Clip.MKV", "--out", "maps.mkv", "--json").json["maps"] == len(FRAMES)
    capture, detector = cv2.VideoCapture("maps.mkv"), EdgeDetector(model_path)
    assert capture.get(cv2.CAP_PROP_FPS) == 12
    for frame in FRAMES:
        np.testing.assert_array_equal(capture.read()[1][..., 0], convert_to_uint8(detector(frame)))


def test_infer_video_does_not_overwrite_input_or_existing_output(run_cli, quantized_workspace):
    command = ("infer", quantized_workspace / "model.onnx", "Clip.MKV")
    write_video("Clip.MKV", FRAMES)
    result = run_cli(*command, "--frames", 2, "--json").json
    assert (result["maps"], result["written"]) == (2, ["edges/Clip.mp4"])
    assert "--force" in run_cli(*command, expected_status=2).stderr
    assert "overwrite an input" in run_cli(*command, "--out", "Clip.MKV", "--force", expected_status=2).stderr


@pytest.mark.parametrize("output", ["b.mp4", "b.mkv"])
def test_variable_frame_rate_keeps_timestamps(output):
    process_video(encode_video("a.mp4", codec="libx264", pixel_format="yuv420p", times_ms=VARIABLE_TIMES_MS), output)
    assert read_video(output)[1] == pytest.approx(np.divide(VARIABLE_TIMES_MS, 1000), abs=1e-4)


def test_avi_output_is_lossless_and_rejects_variable_frame_rate():
    process_video(encode_video("a.mkv", [frame[:47, :63] for frame in FRAMES]), "b.avi")
    np.testing.assert_array_equal(read_video("b.avi")[0][..., 0], np.array(FRAMES)[:, :47, :63, 0])
    with pytest.raises(InputError, match="variable frame rate"):
        process_video(encode_video("a.mkv", times_ms=VARIABLE_TIMES_MS), "c.avi")
    assert not Path("c.avi").exists()


@pytest.mark.parametrize("name", ["a.MTS", "a.avi", "a.h264"])
def test_timestamps_start_at_zero_and_increase(name):
    encode_video(name, codec="libx264", pixel_format="yuv420p", format_name="mpegts" if "MTS" in name else None)
    if name != "a.avi":  # A camcorder's segments are joined by concatenation.
        Path(name).write_bytes(Path(name).read_bytes() * 2)
    result = process_video(name, "b.mp4")
    assert not result.failures and result.map_count == len(FRAMES) * (1 if name == "a.avi" else 2)
    assert read_video("b.mp4")[1] == pytest.approx(np.arange(result.map_count) / 10)


@pytest.mark.parametrize("style", ["probability", "overlay"])
def test_mp4_output_is_browser_compatible_h264(style):
    frame = np.full((47, 63, 3), (30, 200, 90), np.uint8)
    process_video(encode_video("a.mp4", [frame] * 3, "libx264rgb", "rgb24", sample_aspect_ratio=2), "b.mp4", style)
    with av.open("b.mp4") as container:
        stream = container.streams.video[0]
        context = stream.codec_context
        assert (context.name, context.pix_fmt, context.width, context.height) == ("h264", "yuv420p", 64, 48)
        assert stream.sample_aspect_ratio == 2
    content, expected = Path("b.mp4").read_bytes(), EdgeRenderer(style).render_edges(frame, return_red_channel(frame))
    assert content.index(b"moov") < content.index(b"mdat")
    assert np.abs(read_video("b.mp4")[0].astype(int) - expected[0, 0]).max() <= 3


@pytest.mark.parametrize(
    "matrix, transform",
    [
        ((0, 1, -1, 0), lambda image: np.rot90(image, -1)),  # A phone in portrait orientation
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, -1), lambda image: np.rot90(image, 2)),
        ((-1, 0, 0, 1), np.fliplr),
    ],
)
def test_display_matrix_is_applied(matrix, transform):
    content = bytearray(encode_video("a.mov", codec="png", pixel_format="rgb24").read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", content, content.rindex(b"tkhd") + 44, a, b, 0, c, d)
    Path("a.mov").write_bytes(content)
    np.testing.assert_array_equal(read_images("a.mov"), list(map(transform, FRAMES)))


@pytest.mark.parametrize(
    "pixel_format, properties",
    [
        ("yuv444p10le", {}),
        ("yuv444p10le", {"color_primaries": 9, "color_trc": 18}),  # HLG, as phones record it
        ("yuvj444p", {}),
        ("gbrp10le", {}),
    ],
)
def test_pixel_formats_decode_to_same_image(pixel_format, properties):
    codec, options = ("libx264", {"qp": "0"}) if "yuv" in pixel_format else ("ffv1", {})
    encode_video("a.mkv", FRAMES[:2], codec, pixel_format, options=options, **properties)
    assert np.abs(read_images("a.mkv") - FRAMES[:2]).mean() < 1.5


def test_16_bit_gray_video_needs_input_range():
    encode_video("a.mkv", [FRAMES[0][..., 0] + np.uint16(7000)], pixel_format="gray16le")
    with pytest.raises(InputError, match="input_range"):
        read_images("a.mkv")
    np.testing.assert_array_equal(read_images("a.mkv", (7000, 7255))[0, ..., 1], FRAMES[0][..., 0])


def test_interlaced_video_has_no_combing():
    combed_frame = np.zeros((48, 64, 3), np.uint8)
    combed_frame[::2] = 200
    frames = [combed_frame, 200 - combed_frame] * 3
    encode_video("a.ts", frames, "libx264", "yuv420p", options={"flags": "+ildct"})
    assert not process_video("a.ts", "b.mkv").failures
    images, timestamps = read_video("b.mkv")
    assert np.abs(np.diff(images.astype(int), axis=1)).mean() < 20
    assert timestamps == pytest.approx(np.arange(6) / 10)


def test_frames_of_another_size_are_scaled_to_first_size():
    large_frames = [frame.repeat(2, 0).repeat(2, 1) for frame in FRAMES]
    segments = [encode_video("a.ts", frames, "libx264", "yuv420p").read_bytes() for frames in (FRAMES, large_frames)]
    Path("a.ts").write_bytes(b"".join(segments))
    assert np.abs(read_images("a.ts") - FRAMES * 2).mean() < 10


@pytest.mark.parametrize("name", ["a.mkv", "a.avi", "a.mov"])
def test_truncated_video_is_reported_and_its_frames_are_kept(name):
    options = {"movflags": "+faststart"} if name == "a.mov" else {}
    content = encode_video(name, FRAMES * 3, "mjpeg", "yuvj420p", container_options=options).read_bytes()
    assert not process_video(name, "complete.mkv").failures
    Path(name).write_bytes(content[: len(content) // 2])
    result = process_video(name, "b.mkv")
    assert "truncated" in result.failures[0] and 4 <= result.map_count == len(read_video("b.mkv")[0]) < 16


def test_audio_that_outlasts_video_is_not_truncation():
    assert not process_video(encode_video("a.mkv", audio_seconds=3), "b.mkv").failures


def test_metadata_that_is_not_utf8_is_ignored():
    content = encode_video("a.avi").read_bytes()
    assert b"Lavf" in content
    Path("a.avi").write_bytes(content.replace(b"Lavf", b"Caf\xe9"))
    assert len(read_images("a.avi")) == len(FRAMES)


@pytest.mark.parametrize("name", ["concat:a.mkv", "pipe:0.mkv", "a%d.mkv", "a ! b.mkv", os.fsdecode(b"\xe9.mkv")])
def test_file_name_is_not_interpreted(name):
    encode_video("source.mkv").rename(name)
    assert process_video(name, f"data:{name}").map_count == len(FRAMES) and Path(f"data:{name}").is_file()


@pytest.mark.parametrize("content", [b"", b"not a video"])
def test_invalid_video_is_rejected(content):
    Path("a.mp4").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.mp4 cannot be read as a video"):
        process_video("a.mp4", "b.mp4")


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
@pytest.mark.parametrize("missing_bytes", [1, 2000])
def test_failed_write_is_an_error_and_leaves_no_file(suffix, missing_bytes):
    process_video(encode_video("a.mkv"), f"complete{suffix}")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (Path(f"complete{suffix}").stat().st_size - missing_bytes, limits[1]))
    try:
        with pytest.raises(InputError, match="cannot be written"):
            process_video("a.mkv", f"output/b{suffix}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(Path("output").iterdir())
