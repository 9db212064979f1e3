"""Reference inputs and outputs that are stored with an engine, to verify it each time it is loaded."""

import base64
import zlib

import numpy as np
from pydantic import BaseModel, model_validator

from edgekit.core.images import convert_to_uint8
from edgekit.core.types import Float32Array, UInt8Array


class Probe(BaseModel):
    """An N×H×W batch and its edge maps from the engine's source graph, as zlib-compressed uint8 in base64."""

    shape: tuple[int, int, int]
    image: str
    edges: str

    @classmethod
    def from_arrays(cls, images: UInt8Array, edges: Float32Array) -> "Probe":
        encoded_images, encoded_edges = (
            base64.b64encode(zlib.compress(array.tobytes())).decode() for array in (images, convert_to_uint8(edges))
        )
        return cls(shape=(images.shape[0], images.shape[1], images.shape[2]), image=encoded_images, edges=encoded_edges)

    @model_validator(mode="after")
    def _validate_encoding(self) -> "Probe":
        try:
            self.to_arrays()
        except zlib.error as error:
            raise ValueError(str(error)) from error
        return self

    def to_arrays(self) -> tuple[UInt8Array, Float32Array]:
        """Return the N×H×W×3 images and the N×1×H×W edge probabilities."""
        images, edges = (
            np.frombuffer(zlib.decompress(base64.b64decode(encoded)), np.uint8) for encoded in (self.image, self.edges)
        )
        return images.reshape(*self.shape, 3), edges.reshape(self.shape)[:, None].astype(np.float32) / np.float32(255)
