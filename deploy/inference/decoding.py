"""Video decoding with PyAV: upright, progressive RGB frames of one size, with increasing timestamps."""

import errno
import itertools
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
import av.filter
import numpy as np
from av.container import InputContainer

from edgekit.core.errors import InputError
from edgekit.core.images import InputRange, convert_array
from edgekit.core.limits import check_image_size
from edgekit.core.types import Array, UInt8Array
from edgekit.deploy.inference.sources import VideoSource

logger = logging.getLogger(__name__)

DEFAULT_FRAME_RATE = Fraction(30)
MAX_MISSING_SECONDS = 0.5  # A complete file may declare this much more than its packets cover.
_FORMATS_WITH_DURATION = ("avi", "flv", "matroska", "mov")  # FFmpeg only estimates the duration of the others.


@dataclass(frozen=True)
class Frame:
    image: UInt8Array
    """H×W×3 RGB."""
    timestamp: Fraction
    """Seconds since the first frame."""
    frame_rate: Fraction
    """The source's nominal rate, in frames per second."""
    pixel_aspect_ratio: Fraction = Fraction(1)
    declared_count: int = 0
    """The source's approximate number of frames, or 0 if it is unknown."""


def decode_frames(container: InputContainer, source: VideoSource, input_range: InputRange | None) -> Iterator[Frame]:
    """Yield every decodable frame. Then raise `InputError` if `source` is a damaged or truncated file."""
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
        raise InputError(f"{source} has no video stream that FFmpeg can decode.")
    frame_rate = stream.guessed_rate or DEFAULT_FRAME_RATE
    frame_rate = Fraction(frame_rate.numerator, frame_rate.denominator)
    declared_count = stream.frames or round((container.duration or 0) / av.time_base * frame_rate)
    defects: list[str] = []
    frames = _decode_packets(container, stream, source, defects)
    if (first_frame := next(frames, None)) is None:
        return
    check_image_size(first_frame.height, first_frame.width, source)
    is_transposed, row_step, column_step = _get_orientation(first_frame)
    ratio = stream.sample_aspect_ratio or Fraction(1)
    pixel_aspect_ratio = Fraction(ratio.numerator, ratio.denominator) ** (-1 if is_transposed else 1)
    frames = _resize_frames(itertools.chain([first_frame], frames), first_frame, source)
    if first_frame.interlaced_frame:
        frames = _deinterlace_frames(frames, first_frame)
    for frame, timestamp in _assign_timestamps(frames, frame_rate):
        image = _convert_frame(frame, input_range, source)
        image = (image.swapaxes(0, 1) if is_transposed else image)[::row_step, ::column_step]
        yield Frame(image, timestamp, frame_rate, pixel_aspect_ratio, declared_count)
    if defects:
        raise InputError(f"{source} is damaged or truncated: {defects[0]}.")


def _decode_packets(
    container: InputContainer, stream: av.VideoStream, source: VideoSource, defects: list[str]
) -> Iterator[av.VideoFrame]:
    """Yield the frames of `stream`, and append a description of any data loss to `defects`."""
    format_name = container.format.name.split(",")[0]
    stream.codec_context.thread_type = "SLICE" if source.is_live else "AUTO"
    end_seconds, frame_count, is_last_packet_corrupt = 0.0, 0, False
    for packet in _demux_packets(container, stream, source):  # The declared duration covers the audio too.
        if (start := packet.dts if packet.pts is None else packet.pts) is not None and packet.time_base:
            end_seconds = max(end_seconds, float((start + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not stream:
            continue
        is_last_packet_corrupt = packet.is_corrupt if packet.size else is_last_packet_corrupt
        try:
            frames = stream.decode(packet)
        except av.InvalidDataError:
            if frame_count and not defects:  # A recording may start between two keyframes.
                defects.append(f"a packet after frame {frame_count} cannot be decoded")
            continue
        for frame in frames:
            if format_name == "avi":  # It stores no presentation timestamps.
                frame.pts = frame.dts
            frame_count += 1
            yield frame
    declared_seconds = (container.duration or 0) / av.time_base
    if format_name == "avi" and stream.time_base:  # FFmpeg shortens the duration of a truncated AVI file.
        declared_seconds = float(stream.frames * stream.time_base)
    if format_name in _FORMATS_WITH_DURATION and end_seconds < declared_seconds - MAX_MISSING_SECONDS:
        defects.insert(0, f"it declares {declared_seconds:.2f} s, but ends at {end_seconds:.2f} s")
    elif is_last_packet_corrupt:
        defects.append("its last packet is incomplete")


def _demux_packets(container: InputContainer, stream: av.VideoStream, source: VideoSource) -> Iterator[Any]:
    """Yield the packets of all streams. After a read error too, an empty packet flushes the decoder of `stream`."""
    try:
        yield from container.demux()
    except av.FFmpegError as error:
        flush_packet: Any = av.Packet()
        flush_packet.stream, flush_packet.time_base = stream, stream.time_base
        yield flush_packet
        # An HTTP response without a length ends when the server disconnects, which FFmpeg reports as an I/O error.
        if not (source.kind == "url" and error.errno == errno.EIO and (container.size or 0) <= 0):
            raise


def _get_orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """Return whether the display matrix transposes the frame, and then the row and column steps, each 1 or −1."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False, 1, 1
    # The matrix maps (x, y) to (a·x + c·y, b·x + d·y).
    (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
    is_transposed = abs(b) > abs(a)
    row_scale, column_scale = (b, c) if is_transposed else (d, a)
    return is_transposed, -1 if row_scale < 0 else 1, -1 if column_scale < 0 else 1


def _resize_frames(
    frames: Iterator[av.VideoFrame], first_frame: av.VideoFrame, source: VideoSource
) -> Iterator[av.VideoFrame]:
    height, width = first_frame.height, first_frame.width
    for size, group in itertools.groupby(frames, lambda frame: (frame.height, frame.width)):
        if size == (height, width):
            yield from group
        else:
            logger.warning(f"{source} changes to {size[0]}x{size[1]}. Those frames are scaled to {height}x{width}.")
            yield from (frame.reformat(width, height) for frame in group)


def _deinterlace_frames(frames: Iterator[av.VideoFrame], first_frame: av.VideoFrame) -> Iterator[av.VideoFrame]:
    """The combing between two fields would be detected as edges."""
    graph = av.filter.Graph()
    buffer = graph.add_buffer(
        width=first_frame.width, height=first_frame.height, format=first_frame.format, time_base=first_frame.time_base
    )
    graph.link_nodes(buffer, graph.add("yadif", "deint=interlaced"), graph.add("buffersink")).configure()
    for frame in itertools.chain(frames, [None]):
        graph.vpush(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield graph.vpull()


def _assign_timestamps(
    frames: Iterator[av.VideoFrame], frame_rate: Fraction
) -> Iterator[tuple[av.VideoFrame, Fraction]]:
    """Keep the intervals between timestamps. One that is missing or negative, as at a splice, becomes nominal."""
    timestamp, previous_time = -1 / frame_rate, None
    for frame in frames:
        time_base = frame.time_base
        time = None
        if frame.pts is not None and time_base:
            time = Fraction(frame.pts * time_base.numerator, time_base.denominator)
        if time is None or previous_time is None or time < previous_time:
            timestamp += 1 / frame_rate
        else:
            timestamp += time - previous_time
        previous_time = time
        yield frame, timestamp


def _convert_frame(frame: av.VideoFrame, input_range: InputRange | None, source: VideoSource) -> UInt8Array:
    """YUV of any bit depth has a standard range. Gray and RGB samples follow the rules for images."""
    components = frame.format.components
    bit_depth, has_alpha = components[0].bits, any(component.is_alpha for component in components)
    pixels: Array
    if bit_depth > 8 and len(components) == 1:
        pixels = frame.to_ndarray()
    elif bit_depth > 8 and frame.format.is_rgb and not has_alpha:
        pixels = frame.to_ndarray(format="rgb48le").view(np.uint16) >> max(0, 16 - bit_depth)
    else:
        pixels = frame.to_ndarray(format="rgba" if has_alpha else "rgb24")
    if pixels.dtype != np.uint8 and bit_depth < 16:
        input_range = input_range or (0, 2**bit_depth - 1)
    return convert_array(pixels, input_range, str(source))
