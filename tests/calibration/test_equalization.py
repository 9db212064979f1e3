import numpy as np
import pytest
from support import create_detector

from edgekit.calibration.transforms.channel_groups import find_equalization_groups
from edgekit.calibration.transforms.channel_padding import pad_channels
from edgekit.calibration.transforms.equalization import rescale_channels
from edgekit.core.onnx_edit import convert_to_ir, convert_to_proto


@pytest.mark.parametrize("model_fixture", ["fp32_model", "hed_model"])
def test_pad_and_rescale_channels_preserve_output(model_fixture, request, synthetic_image):
    proto, rng = request.getfixturevalue(model_fixture), np.random.default_rng(0)
    model = convert_to_ir(proto)
    pad_channels(find_equalization_groups(model.graph))
    groups = find_equalization_groups(model.graph)
    assert len(groups) >= 3
    assert all(group.channel_count <= 16 or group.channel_count % 8 == 0 for group in groups)
    channel_amax = {group.values[0]: 10 ** rng.uniform(-2, 3, group.channel_count) for group in groups}
    rescale_channels(groups, channel_amax, equalize=True)
    actual = create_detector(convert_to_proto(model))(synthetic_image)
    np.testing.assert_allclose(actual, create_detector(proto)(synthetic_image), atol=1e-4)
