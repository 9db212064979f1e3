"""Inference on a video or a live source. Decoding, inference and encoding are pipelined, in constant memory."""

import itertools
import logging
import math
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from edgekit.core.errors import InputError
from edgekit.core.files import require_file
from edgekit.core.images import InputRange
from edgekit.core.option_names import format_option
from edgekit.core.overwrite import check_overwrite
from edgekit.core.parallel import map_in_threads
from edgekit.core.progress import show_progress
from edgekit.core.types import Detector, Float32Array
from edgekit.deploy.inference.capture import read_frames
from edgekit.deploy.inference.decoding import Frame
from edgekit.deploy.inference.encoding import CONTAINER_FORMATS, open_video_writer
from edgekit.deploy.inference.images import InferenceResult, is_file_name
from edgekit.deploy.inference.rendering import EdgeRenderer
from edgekit.deploy.inference.sources import EXPECTED_SOURCE, VideoSource

logger = logging.getLogger(__name__)


def infer_video(
    detector: Detector,
    source: VideoSource,
    output: Path,
    renderer: EdgeRenderer,
    frame_count: int | None = None,
    force: bool = False,
    input_range: InputRange | None = None,
) -> InferenceResult:
    """Write at most `frame_count` frames to the video `output`, or to STEM.mp4 in the directory `output`.

    If `source` fails after its first frame, the frames so far are kept and the result has the failure. For a live
    source, SIGINT ends the recording and keeps it.
    """
    output_path = _resolve_output_path(source, output, renderer, force)
    failures: list[str] = []
    stop_event, written_count = threading.Event(), 0
    with ExitStack() as stack:
        frames = stack.enter_context(closing(read_frames(source, input_range)))
        if (first_frame := next(frames, None)) is None:
            raise InputError(f"{source} has no frames that can be decoded.")
        if source.is_live:
            stack.enter_context(_stop_on_interrupt(stop_event))
            logger.info("Recording. Press Ctrl-C to stop.")
        write_frame = stack.enter_context(open_video_writer(output_path))
        selected_frames = itertools.islice(itertools.chain([first_frame], frames), frame_count)

        def read_frame(index: int) -> Frame | None:
            try:
                return None if index and stop_event.is_set() else next(selected_frames, None)
            except InputError as error:
                if not stop_event.is_set():  # Ctrl-C also interrupts GStreamer.
                    failures.append(str(error))
                return None

        def generate_detections() -> Iterator[tuple[Frame, Float32Array]]:
            for frame in prefetched_frames:
                if frame is None:
                    return
                yield frame, detector(frame.image)

        def write_detection(detection: tuple[Frame, Float32Array]) -> None:
            frame, edges = detection
            write_frame(frame, renderer.render_edges(frame.image, edges))

        prefetched_frames = stack.enter_context(closing(map_in_threads(read_frame, itertools.count(), thread_count=1)))
        writes = stack.enter_context(closing(map_in_threads(write_detection, generate_detections(), thread_count=1)))
        total_count = min(frame_count or math.inf, first_frame.declared_count or math.inf)
        with show_progress("Detecting edges", total_count) as report_progress:
            for written_count, _ in enumerate(writes, 1):
                report_progress(written_count)
    return InferenceResult([output_path], failures, written_count)


@contextmanager
def _stop_on_interrupt(stop_event: threading.Event) -> Iterator[None]:
    """Make SIGINT set `stop_event`. A `KeyboardInterrupt` could arrive while the file is finalized, and lose it."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, lambda *_: stop_event.set()))
        yield


def _resolve_output_path(source: VideoSource, output: Path, renderer: EdgeRenderer, force: bool) -> Path:
    output_path = output if is_file_name(output) else output / f"{source.output_stem}.mp4"
    # A live source has no constant frame rate, which AVI requires.
    suffixes = [suffix for suffix in CONTAINER_FORMATS if not (source.is_live and suffix == ".avi")]
    if output_path.suffix.lower() not in suffixes:
        raise InputError(
            f"Output video {output_path} has suffix {output_path.suffix}. Expected one of {', '.join(suffixes)}.",
            f"Set another {format_option('output')}.",
        )
    if renderer.suffix != ".png":
        raise InputError(f"{format_option('style', renderer.style)} applies only to images, but the input is a video.")
    if renderer.bits != 8:
        raise InputError(f"{format_option('bits')} is {renderer.bits}, but 8 is expected for a video.")
    if not source.is_live:
        require_file(Path(source.location), EXPECTED_SOURCE)
    check_overwrite(
        output_path, force, inputs=() if source.is_live else {Path(source.location).resolve()}, option="output"
    )
    return output_path
