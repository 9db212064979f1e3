"""Classification of `infer`'s source argument."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".h264", ".h265", ".m2ts", ".m4v", ".mjpeg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"}
    | {".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv", ".y4m"}
)
URL_SCHEMES = ("http", "https", "rtmp", "rtmps", "rtp", "rtsp", "rtsps", "srt", "tcp", "udp")
EXPECTED_SOURCE = "an image, a directory of images, a video, a camera index, a stream URL or a GStreamer pipeline"


@dataclass(frozen=True)
class VideoSource:
    kind: Literal["file", "camera", "url", "pipeline"]
    location: str
    """The path, the camera index, the URL or the pipeline description."""
    output_stem: str

    @property
    def is_live(self) -> bool:
        """Whether the frames may be impossible to read a second time."""
        return self.kind != "file"

    def __str__(self) -> str:
        if self.kind == "url":  # The user information and the query often hold credentials.
            return re.sub(r"(?<=://).*@", "", self.location).partition("?")[0]
        return {"file": self.location, "camera": f"Camera {self.location}"}.get(self.kind, "The GStreamer pipeline")


def parse_video_source(text: str) -> VideoSource | None:
    """Return the video source that `text` names, or None for images. An existing file or directory takes precedence."""
    # Unlike `Path.is_file` before Python 3.14, these return False for text that is too long for a path.
    if os.path.isdir(text):  # noqa: PTH112
        return None
    if not os.path.isfile(text):  # noqa: PTH113
        if match := re.fullmatch(r"(?:/dev/video)?(\d{1,3})", text):
            return VideoSource("camera", match[1], f"camera{int(match[1])}")
        scheme, separator, remainder = text.partition("://")
        if separator and scheme.lower() in URL_SCHEMES:
            return VideoSource("url", f"{scheme.lower()}://{remainder}", "stream")
        if re.search(r"\s!\s", text):
            return VideoSource("pipeline", text, "stream")
    path = Path(text)
    return VideoSource("file", text, path.stem) if path.suffix.lower() in VIDEO_SUFFIXES else None
