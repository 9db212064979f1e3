import cv2
import numpy as np
import pytest
from fakes.fake_runner import FakeRunner
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from edgekit.core.errors import InputError
from edgekit.deploy import EdgeDetector
from edgekit.deploy.polylines import trace_polylines


@given(st.integers(0, 1000), st.integers(1, 20), st.integers(1, 20), st.floats(0, 0.7))
def test_trace_polylines_covers_each_pixel_and_no_link_twice(seed, height, width, density):
    edge_mask = np.random.default_rng(seed).random((height, width)) < density
    traced_mask, links = np.zeros_like(edge_mask), []
    for points, simplified in zip(trace_polylines(edge_mask, 0), trace_polylines(edge_mask, 1), strict=True):
        traced_mask[points[:, 1], points[:, 0]] = True
        assert len(points) >= 2 and np.abs(np.diff(points, axis=0)).max() <= 1
        links += [frozenset(map(tuple, points[index : index + 2])) for index in range(len(points) - 1)]
        np.testing.assert_array_equal(simplified[[0, -1]], points[[0, -1]])
    np.testing.assert_array_equal(traced_mask, edge_mask)
    assert len(links) == len(set(links))


def test_trace_polylines_splits_at_junction_and_closes_loop():
    edge_mask = np.zeros((60, 60), np.uint8)
    edge_mask[2, 0:11] = edge_mask[2:9, 5] = 1
    segments = {frozenset(map(tuple, points.tolist())) for points in trace_polylines(edge_mask > 0)}
    assert segments == {frozenset({(5, 2), end}) for end in ((0, 2), (10, 2), (5, 8))}

    circle = cv2.circle(np.zeros_like(edge_mask), (30, 30), 25, 1)
    (points,) = trace_polylines(circle > 0)
    assert (points[0] == points[-1]).all() and len(points) < 30
    drawn = cv2.polylines(np.zeros_like(circle), [points], False, 1)
    assert ndimage.distance_transform_edt(drawn == 0)[circle > 0].max() < 1.5


def test_edge_detector_returns_thin_edges_binary_edges_and_polylines():
    image, detector = np.zeros((20, 30), np.uint8), EdgeDetector(FakeRunner())
    image[9:12] = np.array([120, 255, 120])[:, None]
    expected = image == 255
    np.testing.assert_array_equal(detector.detect_thin_edges(image) > 0.1, expected)
    np.testing.assert_array_equal(detector.detect_binary_edges([image], 0.5), [expected])
    assert not detector.detect_binary_edges(image, 0.9).any()
    with pytest.raises(InputError, match="threshold"):
        detector.detect_polylines(image)
    detector.runner.threshold = 0.5
    assert [points.tolist() for points in detector.detect_polylines(image)] == [[[0, 10], [29, 10]]]
