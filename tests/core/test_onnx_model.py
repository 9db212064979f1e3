import os

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from edgekit.core.errors import InputError
from edgekit.core.onnx_model import get_input_shape, get_metadata, load_model, make_shapes_dynamic, set_metadata
from edgekit.deploy import EdgeDetector

IMAGE = np.random.default_rng(0).integers(256, size=(32, 48, 3), dtype=np.uint8)
DYNAMIC_SIZES = "sizes = Shape (fine)"
CONSTANT_SIZES = "sizes = Constant <value = int64[4] {1, 1, 32, 48}> ()"
TRACED_SIZES = """
    shape = Shape (fine)
    start = Constant <value = int64[1] {0}> ()
    end = Constant <value = int64[1] {2}> ()
    leading = Slice (shape, start, end)
    trailing = Constant <value = int64[2] {32, 48}> ()
    sizes = Concat <axis = 0> (leading, trailing)"""


def create_model(sizes=DYNAMIC_SIZES, opset=13, stride=1):
    model = onnx.parser.parse_model(f"""
        <ir_version: 7, opset_import: ["" : {opset}]>
        detector (uint8[n, h, w, 3] image) => (float[n, 1, h, w] edges) {{
            floats = Cast <to = 1> (image)
            planes = Transpose <perm = [0, 3, 1, 2]> (floats)
            [convXX] fine = Conv <strides = [{stride}, {stride}]> (planes, weightXX)
            coarseXX = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (fine)
            {sizes}
            empty = Constant <value = float[0] {{}}> ()
            [upsample] resized = Resize (coarseXX, empty, empty, sizes)
            logits = Add (fine, resized)
            edges = Sigmoid (logits)
        }}""")
    weight = np.array([1, -2, 1], np.float32).reshape(1, 3, 1, 1) / 500
    model.graph.initializer.append(numpy_helper.from_array(weight, "weightXX"))
    return model


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def assert_matches_clean_model(path):
    onnx.save(create_model(), clean_path := path.with_name("clean.onnx"))
    for runtime in ("openvino", "onnxruntime"):
        np.testing.assert_allclose(EdgeDetector(path, runtime)(IMAGE), EdgeDetector(clean_path, runtime)(IMAGE), 1e-5)


def test_set_metadata_writes_format_2_and_load_model_reads_1_and_2(path):
    set_metadata(model := create_model())
    assert get_metadata(model) == {"format": "2"}
    for version in ("1", "2"):
        set_metadata(model, format=version)
        onnx.save(model, path)
        assert get_metadata(load_model(path)) == {"format": version}
    set_metadata(model, format=3)
    onnx.save(model, path)
    with pytest.raises(InputError, match=r"format 3.*Upgrade"):
        load_model(path)


def test_negative_dimensions_are_dynamic(path):
    model = onnx.shape_inference.infer_shapes(create_model())
    for value_info in (*model.graph.input, *model.graph.value_info, *model.graph.output):
        for dimension in value_info.type.tensor_type.shape.dim:
            dimension.dim_value = dimension.dim_value if dimension.HasField("dim_value") else -1
    onnx.save(model, path)
    assert get_input_shape(load_model(path)) == (None, None, None)
    assert "dim_value: -1" not in str(load_model(path).graph.value_info)
    assert_matches_clean_model(path)


def test_non_utf8_names_are_escaped(tmp_path):
    path = tmp_path / os.fsdecode(b"mod\xe8le.onnx")
    onnx.save(create_model(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    path.write_bytes(path.read_bytes().replace(b"XX", b"\xe9\xff"))
    assert load_model(path).graph.node[2].name == r"conv\xe9\xff"
    assert_matches_clean_model(path)


@pytest.mark.parametrize("defect", ["truncated", "missing", "directory_name", "file_name"])
def test_unreadable_external_data_is_named(tmp_path, defect):
    (directory := tmp_path / "model").mkdir()
    path, data_path = directory / "model.onnx", directory / "weights.bin"
    onnx.save(create_model(), path, save_as_external_data=True, location=data_path.name, size_threshold=0)
    if defect == "truncated":
        os.truncate(data_path, 8)
    elif defect == "missing":
        data_path.unlink()
    elif defect == "directory_name":
        path = directory.rename(tmp_path / os.fsdecode(b"\xe9")) / path.name
    else:
        path.write_bytes(path.read_bytes().replace(b"weights.bin", b"weight\xe9.bin"))
        data_path.rename(directory / os.fsdecode(b"weight\xe9.bin"))
    with pytest.raises(InputError, match=f"external data .*{'not UTF-8' if 'name' in defect else defect}"):
        load_model(path)


@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize("sizes", [CONSTANT_SIZES, TRACED_SIZES], ids=["constant", "traced"])
def test_constant_resize_sizes_fix_the_input_size(path, sizes, opset):
    set_metadata(model := create_model(sizes, opset), architecture="{}")
    onnx.save(model, path)
    assert get_input_shape(make_shapes_dynamic(load_model(path)))[1:] == (32, 48)
    assert EdgeDetector(path, "onnxruntime")(np.stack([IMAGE[:20, :30]] * 2)).shape == (2, 20, 30)


def test_constant_resize_sizes_of_another_input_size_are_rejected(path):
    onnx.save(create_model(CONSTANT_SIZES, stride=2), path)
    with pytest.raises(InputError, match=r"Resize node upsample has constant sizes.*x32x48"):
        load_model(path)
