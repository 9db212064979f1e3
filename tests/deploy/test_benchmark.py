import numpy as np
import pytest

from edgekit.deploy.benchmark.timing import Latency


# ONNX Runtime's CPU provider runs the convolutions of a Q/DQ graph in fp32, but its pools in INT8.
@pytest.mark.parametrize("runtime, layer_kind", [("openvino", "Convolution"), ("onnxruntime", "MaxPool")])
def test_bench_reports_precision_of_each_layer(run_cli, workspace_copy, runtime, layer_kind):
    options = ("--size", "64x64", "--batch", "1,2", "--seconds", 0, "--layers", "--runtime", runtime)
    results = run_cli("bench", "model.onnx", "model.int8.onnx", *options, "--json").json["models"]
    assert [result["shape"][0] for result in results] == [1, 1, 2, 2]
    fp32_model_precisions, int8_model_precisions = (
        {layer["precision"] for layer in result["layers"] if layer["kind"] == layer_kind} for result in results[:2]
    )
    assert fp32_model_precisions == {"fp32"}
    assert "int8" in int8_model_precisions
    assert layer_kind in run_cli("bench", *options).stdout


def test_bench_json_reports_model_shape_and_throughput(run_cli, workspace_copy):
    result = run_cli("bench", "--size", "32 X 48", "--batch", 2, "--seconds", 0, "--json").json
    assert (result["model"], result["runtime"], result["shape"]) == ("model.int8.onnx", "openvino", [2, 32, 48])
    assert result["fps"] == pytest.approx(2000 / result["latency_ms"]["median"])


def test_latency_percentiles_are_not_interpolated():
    assert Latency.from_seconds(np.arange(100, 0, -1) / 1000) == Latency(50, 90, 99, 100)
