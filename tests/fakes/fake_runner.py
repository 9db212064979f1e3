import numpy as np

from edgekit.deploy.runtimes.base import Runner


class FakeRunner(Runner):
    """Returns `transform` of the red channel, from 0 to 1, and records each input's N, H and W."""

    name = "fake"

    def __init__(self, transform=lambda edges: edges, shape=(None, None, None)):
        self.transform, self.input_shapes = transform, []
        self.min_shape = self.max_shape = shape

    def run(self, images):
        self.input_shapes.append(images.shape[:3])
        return self.transform(images[:, None, ..., 0] / np.float32(255))

    def profile_layers(self, images, run_count):
        return []

    def close(self):
        pass
