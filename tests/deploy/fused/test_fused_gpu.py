"""The fused runtime on a real GPU."""

import numpy as np
import pytest
from fakes.fused_models import ARCHITECTURES, make_fp16_graph, make_images
from fakes.fused_reference import make_metadata, run_graph
from support import compute_rms

from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.deploy.fused.compiler import SUPPORTED_SMS, compile_model
from edgekit.deploy.fused.runner import FusedRunner
from edgekit.deploy.hardware.gpu import find_gpu

GPU = find_gpu()
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(
        GPU is None or GPU.sm not in SUPPORTED_SMS, reason="this machine has no GPU with a supported SM"
    ),
]


@pytest.mark.parametrize("name", [name for name in ARCHITECTURES if name != "excitation"])
def test_fp16_program_matches_graph_across_shapes(name):
    program = compile_model(model := make_fp16_graph(name), GPU.sm)
    with FusedRunner(program, make_metadata(program)) as runner:
        for shape in ((2, 161, 243), (1, 75, 101), (1, 8, 8), (3, 200, 264)):
            edges = runner.run(images := make_images(*shape))
            np.testing.assert_allclose(edges, run_graph(model, images), atol=0.01)
            for _ in range(2):  # The first repetition captures the CUDA graph.
                np.testing.assert_array_equal(runner.run(images), edges)


@pytest.mark.parametrize("int8_activations", [True, False])
def test_int8_program_matches_graph_and_reports_times(int8_model, int8_activations):
    program, images = compile_model(int8_model, GPU.sm, int8_activations), make_synthetic_sample(1, 160, 192)[0][None]
    with FusedRunner(program, make_metadata(program)) as runner:
        assert compute_rms(runner.run(images), run_graph(int8_model, images)) < 0.03
        timings = runner.profile_layers(images, 3)
        assert len(timings) == len(program.schedule.launches) and all(timing.ms > 0 for timing in timings)
        assert min(runner.get_device_times()) > 0
