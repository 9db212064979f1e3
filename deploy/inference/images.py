"""Inference on image files. Decoding, inference and encoding are pipelined."""

import errno
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from edgekit.core.errors import InputError
from edgekit.core.files import compute_sha256, replace_atomically, require_file
from edgekit.core.images import IMAGE_SUFFIXES, ImageFile, InputRange, list_images, read_image
from edgekit.core.option_names import format_option
from edgekit.core.overwrite import check_overwrite
from edgekit.core.parallel import map_in_threads
from edgekit.core.progress import show_progress
from edgekit.core.types import Detector, Float32Array, UInt8Array
from edgekit.deploy.inference.rendering import EdgeRenderer
from edgekit.deploy.inference.sources import EXPECTED_SOURCE, VIDEO_SUFFIXES

MAX_NAME_BYTES = 255
OUTPUT_FILE_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | {".svg", ".json"}
_DIRECTORY_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)  # Every later write would fail too.


@dataclass(frozen=True)
class InferenceResult:
    written_paths: list[Path]
    failures: list[str]
    """An error message for each skipped image, or for a video that ended early."""
    map_count: int
    """The number of images or frames that were written."""


def infer_images(
    detector: Detector,
    source: Path,
    output: Path,
    renderer: EdgeRenderer,
    force: bool = False,
    input_range: InputRange | None = None,
) -> InferenceResult:
    """Process the image or directory `source`, into the directory `output`. For one image, `output` may name a file."""
    output_paths = _resolve_output_paths(source, output, renderer, force)
    written_paths: list[Path] = []
    failures: list[str] = []

    def try_read_image(path: Path) -> UInt8Array | InputError:
        try:
            return read_image(ImageFile(path, input_range))
        except InputError as error:
            return error

    def generate_detections() -> Iterator[tuple[Path, UInt8Array, Float32Array]]:
        images = map_in_threads(try_read_image, output_paths, thread_count=1, prefetch_factor=1)
        for path, image in zip(output_paths, images, strict=True):
            if isinstance(image, InputError):
                failures.append(str(image))
                continue
            try:
                yield output_paths[path], image, detector(image)
            except InputError as error:
                failures.append(f"{path}: {error}")

    def write_detection(detection: tuple[Path, UInt8Array, Float32Array]) -> Path | None:
        output_path, image, edges = detection
        output_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with replace_atomically(output_path) as temporary_path:
                temporary_path.write_bytes(renderer.encode_edges(image, edges))
        except OSError as error:
            if error.errno in _DIRECTORY_ERRORS:
                raise
            failures.append(f"{output_path} cannot be written ({error.strerror}).")
            return None
        return output_path

    with show_progress("Detecting edges", len(output_paths)) as report_progress:
        for path in map_in_threads(write_detection, generate_detections(), prefetch_factor=1):
            written_paths += [path] if path else []
            report_progress(len(written_paths) + len(failures))
    return InferenceResult(written_paths, failures, len(written_paths))


def is_file_name(output: Path) -> bool:
    """Return whether `output` names an output file, as opposed to an output directory."""
    return output.suffix.lower() in OUTPUT_FILE_SUFFIXES and not output.is_dir()


def _resolve_output_paths(source: Path, output: Path, renderer: EdgeRenderer, force: bool) -> dict[Path, Path]:
    """Return the output path for each input image. Raise `InputError` if one of them may not be written."""
    if not source.is_dir():
        require_file(source, EXPECTED_SOURCE)
    image_paths = list_images(source) if source.is_dir() else [source]
    if not is_file_name(output):
        # Inputs with the same stem keep their suffixes: a.jpg.png and a.png.png.
        stem_counts = Counter(path.stem.casefold() for path in image_paths)
        stems = {path: path.stem if stem_counts[path.stem.casefold()] == 1 else path.name for path in image_paths}
        output_paths = {path: output / _make_file_name(stem, renderer.suffix) for path, stem in stems.items()}
    elif source.is_dir() or output.suffix.lower() != renderer.suffix:
        expected = "a directory" if source.is_dir() else f"a directory or a {renderer.suffix} file"
        cause = f"the directory {source}" if source.is_dir() else format_option("style", renderer.style)
        raise InputError(f"{format_option('output', output)} is invalid for {cause}. Expected {expected}.")
    else:
        output_paths = {source: output}
    resolved_inputs, seen_outputs = {path.resolve() for path in image_paths}, set()
    for path, output_path in output_paths.items():
        if output_path in seen_outputs:
            raise InputError(f"{path} and another input have the same output path {output_path}.", "Rename one input.")
        seen_outputs.add(output_path)
        check_overwrite(output_path, force, renderer.is_generated_file, resolved_inputs, option="output")
    return output_paths


def _make_file_name(stem: str, suffix: str) -> str:
    """Return `stem` + `suffix`. Above `MAX_NAME_BYTES`, a digest of `stem` replaces its end."""
    if len(os.fsencode(stem + suffix)) > MAX_NAME_BYTES:
        suffix = f"-{compute_sha256(os.fsencode(stem))[:8]}{suffix}"
        while len(os.fsencode(stem + suffix)) > MAX_NAME_BYTES:
            stem = stem[:-1]
    return stem + suffix
