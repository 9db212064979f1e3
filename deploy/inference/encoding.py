"""Video encoding with PyAV, at the source's timestamps."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer

from edgekit.core.errors import InputError
from edgekit.core.files import replace_atomically
from edgekit.core.types import Array
from edgekit.deploy.inference.decoding import Frame

CONTAINER_FORMATS = {".mp4": "mp4", ".mkv": "matroska", ".avi": "avi"}
TIME_BASE = Fraction(1, 120_000)  # It divides a millisecond, and the frame interval of every common rate.
MAX_AVI_TIMESTAMP_ERROR = Fraction(2, 1000)  # Seconds. Matroska sources are rounded to milliseconds.
H264_OPTIONS = {"preset": "veryfast", "crf": "18", "bf": "0"}
_BT709, _LIMITED_RANGE, _FULL_RANGE = 1, 1, 2  # Values of FFmpeg's color enumerations


@contextmanager
def open_video_writer(path: Path) -> Iterator[Callable[[Frame, Array], None]]:
    """Yield a function that appends gray or RGB pixels at a frame's timestamp. `path` is written only on success."""
    format_name = CONTAINER_FORMATS[path.suffix.lower()]
    options = {"movflags": "+faststart"} if format_name == "mp4" else {}  # A browser then plays while it downloads.
    try:
        with replace_atomically(path) as temporary_path:
            container = av.open(f"file:{temporary_path.absolute()}", "w", format_name, container_options=options)
            try:
                encoder = _Encoder(container, format_name)
                yield encoder.write_frame
                encoder.flush()
            except BaseException:
                with suppress(av.FFmpegError):
                    container.close()
                raise
            container.close()
    except av.FFmpegError as error:
        raise InputError(
            f"Output video {path} cannot be written ({error.strerror}).", "Check its permissions and the free space."
        ) from error


class _Encoder:
    """H.264 in 4:2:0 for MP4, as browsers require, and lossless FFV1 otherwise."""

    def __init__(self, container: OutputContainer, format_name: str) -> None:
        self._container, self._format_name = container, format_name
        self._stream: av.VideoStream | None = None
        self._time_base, self._previous_pts, self._frame_duration = TIME_BASE, -1, 1

    def write_frame(self, frame: Frame, pixels: Array) -> None:
        pixel_format = "gray" if pixels.ndim == 2 else "rgb24"
        height, width = pixels.shape[:2]
        if self._format_name == "mp4" and (height % 2 or width % 2):
            pixels = np.pad(pixels, [(0, height % 2), (0, width % 2), (0, 0)][: pixels.ndim], mode="edge")
        stream = self._stream = self._stream or self._add_stream(frame, pixels)
        video_frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), pixel_format)
        if self._format_name == "mp4":
            video_frame = video_frame.reformat(
                format="yuv420p", dst_colorspace=_BT709, src_color_range=_FULL_RANGE, dst_color_range=_LIMITED_RANGE
            )
        pts = self._previous_pts = max(round(frame.timestamp / self._time_base), self._previous_pts + 1)
        if self._format_name == "avi" and abs(pts * self._time_base - frame.timestamp) > MAX_AVI_TIMESTAMP_ERROR:
            raise InputError("The input has a variable frame rate, which .avi cannot store.", "Write .mkv or .mp4.")
        video_frame.pts, video_frame.time_base = pts, self._time_base
        self._encode_frame(stream, video_frame)

    def flush(self) -> None:
        if self._stream:
            self._encode_frame(self._stream, None)

    def _encode_frame(self, stream: av.VideoStream, video_frame: av.VideoFrame | None) -> None:
        for packet in stream.encode(video_frame):
            packet.duration = self._frame_duration  # Without a duration, players omit the last frame.
            self._container.mux(packet)

    def _add_stream(self, frame: Frame, pixels: Array) -> av.VideoStream:
        if self._format_name == "mp4":
            stream = self._container.add_stream("libx264", frame.frame_rate, H264_OPTIONS)
            assert isinstance(stream, av.VideoStream)
            context = stream.codec_context
            context.pix_fmt, context.color_range, context.thread_type = "yuv420p", _LIMITED_RANGE, "AUTO"
            context.colorspace = context.color_primaries = context.color_trc = _BT709
        else:
            stream = self._container.add_stream("ffv1", frame.frame_rate)
            assert isinstance(stream, av.VideoStream)
            context = stream.codec_context
            context.pix_fmt, context.color_range = "gray" if pixels.ndim == 2 else "bgr0", _FULL_RANGE
        if self._format_name == "avi":
            self._time_base = 1 / frame.frame_rate
        self._frame_duration = max(1, round(1 / frame.frame_rate / self._time_base))
        context.height, context.width = pixels.shape[:2]
        context.sample_aspect_ratio = frame.pixel_aspect_ratio
        stream.time_base = context.time_base = self._time_base
        return stream
