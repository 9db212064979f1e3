import numpy as np
import onnx
import pytest
from fakes import fake_gpu
from fakes.fake_runner import FakeRunner
from PIL import Image

from edgekit.core.errors import InputError, MissingError
from edgekit.datasets.edge_maps import InvalidEdgeMapError
from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.deploy import EdgeDetector
from edgekit.deploy.runtimes.registry import create_onnx_runner

IMAGE = make_synthetic_sample(0, 48, 64)[0]


@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime"])
def test_edge_detector_returns_new_array_for_any_size_and_strides(quantized_workspace, runtime):
    with EdgeDetector(quantized_workspace / "model.onnx", runtime) as detector:
        first_edges = detector(IMAGE)
        expected = first_edges.copy()
        for view in (IMAGE[:1, :1], IMAGE[:3], IMAGE[::-1], IMAGE[:, ::2, ::-1]):
            edges = detector(view)
            assert (edges.shape, edges.dtype) == (view.shape[:2], np.float32)
        np.testing.assert_array_equal(first_edges, expected)
        np.testing.assert_allclose(detector(np.stack([IMAGE, IMAGE]))[1], expected, atol=1e-5)
    with pytest.raises(InputError, match="closed"):
        detector(IMAGE)


def test_edge_detector_accepts_every_image_type(tmp_path):
    Image.fromarray(IMAGE).save(path := tmp_path / "a.png")
    rgba, red = np.dstack([IMAGE, np.full(IMAGE.shape[:2], 255, np.uint8)]), IMAGE[..., 0]
    images = [path, str(path), Image.fromarray(IMAGE), rgba, red, red[..., None], IMAGE / 255, IMAGE * np.uint16(257)]
    np.testing.assert_allclose(EdgeDetector(FakeRunner())(images), [red / 255] * len(images), atol=1e-6)
    assert [edges.shape for edges in EdgeDetector(FakeRunner())((IMAGE, IMAGE[:9]))] == [(48, 64), (9, 64)]

    bgr_images = [path, Image.fromarray(IMAGE), IMAGE[..., ::-1], rgba[..., [2, 1, 0, 3]]]
    np.testing.assert_allclose(EdgeDetector(FakeRunner(), channel_order="BGR")(bgr_images), [red / 255] * 4, atol=1e-6)


def test_edge_detector_accepts_cpu_tensors():
    torch = pytest.importorskip("torch")
    detector, tensor = EdgeDetector(FakeRunner()), torch.from_numpy(IMAGE).permute(2, 0, 1)
    for image in (tensor, tensor.permute(1, 2, 0), tensor[:1], tensor[0], (tensor / 255).requires_grad_()):
        np.testing.assert_array_equal(detector(image), detector(IMAGE))
    np.testing.assert_array_equal(detector(torch.stack([tensor] * 3)), [detector(IMAGE)] * 3)
    with pytest.raises(InputError, match="CPU tensor"):
        detector(tensor.to("meta"))


@pytest.mark.parametrize(
    "invalid_image, message",
    [
        (IMAGE.astype(np.float32), "input_range"),
        (IMAGE.transpose(2, 0, 1), "HxWxC"),
        (IMAGE[:0], "non-empty"),
        (IMAGE[None][:0], "non-empty"),
        (None, "NoneType"),
        (IMAGE.tolist(), "type int"),
        ("missing.png", "missing.png"),
    ],
)
def test_edge_detector_rejects_invalid_input(invalid_image, message):
    with pytest.raises(InputError, match=message):
        EdgeDetector(FakeRunner())(invalid_image)


def test_model_input_range_is_not_applied_to_uint8_array():
    runner, expected = FakeRunner(), IMAGE[..., 0] / 255
    runner.input_range = (0, 51)
    np.testing.assert_allclose(EdgeDetector(runner)([IMAGE / 5, IMAGE, IMAGE[..., 0]]), [expected] * 3, atol=1e-6)
    np.testing.assert_allclose(EdgeDetector(runner, input_range=(0, 85))(IMAGE // 3), expected, atol=0.01)


@pytest.mark.parametrize("value, message", [(np.nan, "NaN"), (np.inf, "NaN"), (-0.5, "logits"), (1.5, "0 to 1")])
def test_edge_detector_rejects_output_that_is_not_probabilities(value, message):
    def corrupt_last_pixel(edges):
        edges.flat[-1] = value
        return edges

    with pytest.raises(InvalidEdgeMapError, match=message):
        EdgeDetector(FakeRunner(corrupt_last_pixel))(IMAGE)


def test_edge_detector_clips_rounding_error_and_checks_output_shape():
    edges = EdgeDetector(FakeRunner(lambda edges: np.where(edges > 0.5, 1.0001, -0.0001).astype(np.float32)))(IMAGE)
    assert set(edges.flat) == {0, 1} and edges.dtype == np.float32
    with pytest.raises(InputError, match=r"\(1, 1, 96, 64\)"):
        EdgeDetector(FakeRunner(lambda edges: edges.repeat(2, axis=2)))(IMAGE)


@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime"])
@pytest.mark.parametrize("node", ['Resize(x, "", "", sizes)', "custom.Unknown(x)"])
def test_runtime_failure_is_an_input_error(runtime, node):
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 13, "custom": 1]>
        graph (uint8[N,H,W,3] image) => (float[N,1,H,W] edges) <int64[4] sizes = {{1, 1, 20, 20}}> {{
            pixels = Cast<to=1>(image)
            channels = Transpose<perm=[0, 3, 1, 2]>(pixels)
            x = ReduceMax<axes=[1]>(channels)
            y = {node}
            edges = Add(x, y)
        }}"""
    )
    with pytest.raises(InputError, match=f"{runtime} cannot (run|load) the graph"):
        EdgeDetector(create_onnx_runner(model, runtime))(IMAGE)


def test_thread_count_reaches_runtime(quantized_workspace):
    path = quantized_workspace / "model.onnx"
    session = EdgeDetector(path, "onnxruntime", thread_count=3).runner._session
    assert session.get_session_options().intra_op_num_threads == 3
    compiled_model = EdgeDetector(path, "openvino", thread_count=1).runner._compile_model((1, 8, 8, 3))
    assert compiled_model.get_property("INFERENCE_NUM_THREADS") == 1


@pytest.mark.parametrize("package", ["cuda.bindings", "pycuda"])
def test_device_index_selects_gpu(run_cli, workspace_copy, monkeypatch, package):
    device = fake_gpu.install_fake_gpu(monkeypatch, packages=[package])
    run_cli("build", "model.onnx", "--no-check", "--size", "64x64")
    with pytest.raises(MissingError, match="no GPU has that index"):
        EdgeDetector("model.plan", device_index=1)
    device.gpu_count = 2
    with EdgeDetector("model.plan", device_index=1):
        assert device.context_device_index == 1
    with pytest.raises(MissingError, match="cannot use CUDA"):
        EdgeDetector("model.onnx", device_index=1)
    with pytest.raises(InputError, match="not a GPU runtime"):
        EdgeDetector("model.onnx", "openvino", device_index=0)
