import numpy as np
import pytest
from PIL import Image

from edgekit.datasets.annotations import find_edge_maps
from edgekit.datasets.dataset import Sample
from edgekit.datasets.edge_maps import read_edge_map

DIAGONAL = np.eye(8, dtype=np.uint8)
RAMP = np.arange(64, dtype=np.uint8).reshape(8, 8) * 4


@pytest.mark.parametrize(
    "arrays, expected",
    [
        ([DIAGONAL, DIAGONAL * 0], [DIAGONAL, DIAGONAL * 0]),
        ([DIAGONAL, DIAGONAL * 255], [DIAGONAL, DIAGONAL]),
        ([DIAGONAL, RAMP], [DIAGONAL / 255, RAMP / 255]),
        ([DIAGONAL, RAMP.astype(np.uint16)], [DIAGONAL / 255, RAMP / 255]),
        ([RAMP.astype(np.uint16), RAMP * np.uint16(257)], [RAMP / 65535, RAMP / 255]),
        ([np.dstack([RAMP * 0, RAMP]), np.dstack([RAMP, DIAGONAL * 255])], [RAMP / 255, RAMP * DIAGONAL / 255]),
    ],
    ids=["binary", "mixed_binary", "almost_empty", "8_bits_in_16", "almost_empty_16_bits", "alpha"],
)
def test_edge_map_scale_is_inferred_from_whole_directory(tmp_path, arrays, expected):
    for name, array in zip("ab", arrays, strict=True):
        Image.fromarray(array).save(tmp_path / f"{name}.png")
    files = find_edge_maps(tmp_path, [Sample(name, None, ()) for name in "ab"])
    np.testing.assert_allclose([read_edge_map(files[name]) for name in "ab"], expected)
