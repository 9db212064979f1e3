"""Small video files, and a fake detector that shows which pixels it received."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from edgekit.datasets.synthetic import make_synthetic_sample

FRAMES = [make_synthetic_sample(seed, 48, 64)[0] for seed in range(9)]


def return_red_channel(image):
    return image[..., 0] / np.float32(255)


def encode_video(
    path,
    frames=FRAMES,
    codec="ffv1",
    pixel_format="bgr0",
    times_ms=None,
    format_name=None,
    container_options=None,
    audio_seconds=0,
    **properties,
):
    """Write `frames` at 10 fps or at `times_ms`, with the codec context's `properties`. Return the path."""
    with av.open(str(path), "w", format_name, container_options=container_options or {}) as container:
        height, width = frames[0].shape[:2]
        stream = container.add_stream(codec, 10, width=width, height=height, pix_fmt=pixel_format)
        context = stream.codec_context
        context.time_base = Fraction(1, 1000 if times_ms else 10)
        for name, value in properties.items():
            setattr(context, name, value)
        if audio_seconds:
            audio = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * audio_seconds), np.int16), layout="mono")
            audio.sample_rate, audio.pts = 8000, 0
            container.mux(container.add_stream("pcm_s16le", 8000, layout="mono").encode(audio))
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(
                np.ascontiguousarray(pixels), "rgb24" if pixels.ndim == 3 else pixel_format
            )
            frame.pts = times_ms[index] if times_ms else index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(path)


def read_video(path):
    """Return the N×H×W×3 frames and their timestamps in seconds."""
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
    return np.array([frame.to_ndarray(format="rgb24") for frame in frames]), [frame.time for frame in frames]
