"""Frames from a video file, a stream URL, a camera or a GStreamer pipeline."""

import itertools
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from edgekit.core.errors import InputError, MissingError
from edgekit.core.images import InputRange, convert_array
from edgekit.deploy.hardware import jetson
from edgekit.deploy.inference.decoding import DEFAULT_FRAME_RATE, Frame, decode_frames
from edgekit.deploy.inference.sources import VideoSource

CSI_PIPELINE = (
    "nvarguscamerasrc sensor-id={sensor_id} ! video/x-raw(memory:NVMM),width=1280,height=720,framerate=30/1 ! "
    "nvvidconv ! video/x-raw,format=RGBA ! queue max-size-buffers=1 leaky=downstream"
)
STREAM_TIMEOUT_SECONDS = 10.0
GSTREAMER_SHUTDOWN_TIMEOUT_SECONDS = 5
# PyAV 17, the last release for Python 3.10, rejects a file whose tags are not UTF-8. Later ones lack this parameter.
_TAG_OPTIONS: dict[str, Any] = {"metadata_errors": "ignore"} if hasattr(InputContainer, "metadata_errors") else {}


def read_frames(source: VideoSource, input_range: InputRange | None = None) -> Generator[Frame, None, None]:
    """Yield the frames of `source`. Raise `InputError` if it fails, which may be after some frames."""
    try:
        if source.kind == "pipeline":
            yield from _read_pipeline(source.location, source, input_range)
        elif source.kind != "camera":
            yield from _read_container(source, input_range)
        elif (sensor_id := jetson.find_csi_sensor_id(int(source.location))) is None:
            yield from _read_camera(source, input_range)
        else:  # V4L2 returns a CSI sensor's raw Bayer data.
            yield from _read_pipeline(CSI_PIPELINE.format(sensor_id=sensor_id), source, input_range)
    except av.FFmpegError as error:
        is_timeout = isinstance(error, av.ExitError)
        cause = f"no data for {STREAM_TIMEOUT_SECONDS:g} s" if is_timeout else error.strerror
        raise InputError(f"{source} cannot be read as a video ({cause}).") from None  # `error` has the full URL.


def _read_container(source: VideoSource, input_range: InputRange | None) -> Iterator[Frame]:
    if source.kind == "file":
        # The prefix keeps FFmpeg from taking a protocol from the name, and the whitelist from the content.
        url, options, timeout = f"file:{Path(source.location).absolute()}", {"protocol_whitelist": "file"}, None
    else:  # RTSP over UDP loses packets whenever inference is slower than the stream.
        url, timeout = source.location, STREAM_TIMEOUT_SECONDS
        options = {"rtsp_flags": "prefer_tcp"} if url.startswith("rtsp:") else {}
    with av.open(url, "r", container_options=options, timeout=timeout, **_TAG_OPTIONS) as container:
        yield from decode_frames(container, source, input_range)


def _read_camera(source: VideoSource, input_range: InputRange | None) -> Iterator[Frame]:
    """OpenCV numbers the cameras of every platform. A frame's timestamp is its time of arrival."""
    import cv2

    capture = cv2.VideoCapture(int(source.location))
    try:
        frame_rate = Fraction(max(0, capture.get(cv2.CAP_PROP_FPS))).limit_denominator(1001) or DEFAULT_FRAME_RATE
        for index in itertools.count():
            has_frame, pixels = capture.read()
            if not has_frame:
                raise InputError(f"{source} returned no frame.", "Check that it is connected and not in use.")
            arrival_time = Fraction(time.monotonic())
            if not index:
                start_time = arrival_time
            image = convert_array(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB), input_range, str(source))
            yield Frame(image, arrival_time - start_time, frame_rate)
    finally:
        capture.release()


def _read_pipeline(pipeline: str, source: VideoSource, input_range: InputRange | None) -> Iterator[Frame]:
    """Run `pipeline` in a subprocess, which sends raw frames in Matroska. Neither PyAV nor OpenCV has GStreamer."""
    if not (executable := shutil.which("gst-launch-1.0")):
        raise MissingError(
            f"{source} needs gst-launch-1.0, which is not on PATH.",
            "Run `sudo apt install gstreamer1.0-tools gstreamer1.0-plugins-good`.",
        )
    try:  # A pipeline that was written for OpenCV ends in an appsink.
        elements = shlex.split(re.sub(r"!\s*appsink\b[^!]*$", "", pipeline))
    except ValueError as error:
        raise InputError(f"{source} cannot be parsed ({error}).") from error
    with ExitStack() as stack:
        # The frames get their own pipe, because NVIDIA's camera source logs to standard output.
        read_descriptor, write_descriptor = os.pipe()
        pipe = stack.enter_context(os.fdopen(read_descriptor, "rb", buffering=0))
        log_file = stack.enter_context(tempfile.TemporaryFile())
        sink = f"! videoconvert ! video/x-raw,format=RGB ! matroskamux streamable=true ! fdsink fd={write_descriptor}"
        try:
            # SIGPIPE stays ignored, so a closed pipe is a write error, on which gst-launch releases the camera.
            command = [executable, "-q", "--", *elements, *sink.split(), "sync=false"]
            process = subprocess.Popen(
                command, stdout=log_file, stderr=log_file, pass_fds=[write_descriptor], restore_signals=False
            )
        finally:
            os.close(write_descriptor)
        is_decoded = False
        try:
            with suppress(av.FFmpegError), av.open(f"pipe:{read_descriptor}", format="matroska") as container:
                yield from decode_frames(container, source, input_range)
                is_decoded = True
        finally:
            pipe.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(GSTREAMER_SHUTDOWN_TIMEOUT_SECONDS)
            process.kill()
            process.wait()
        if process.returncode or not is_decoded:
            log_file.seek(0)
            output = " ".join(log_file.read().decode(errors="replace").split())[-400:]
            raise InputError(f"{source} failed. GStreamer logged: {output or 'nothing'}")
