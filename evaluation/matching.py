"""Exact bipartite matching of predicted pixels with label pixels: maximum cardinality, then minimum total distance.

A graph edge joins two pixels within the matching radius. Its weight is `MATCH_WEIGHT` minus their distance, which makes
this a maximum-weight matching, solved by the Hungarian method with Dijkstra's algorithm. Every node has a non-negative
potential (its dual variable). A matching is optimal when

- the potentials of adjacent nodes sum to at least the edge weight, with equality if they are matched, and
- every unmatched node has potential zero.

Consecutive thresholds share most pixels. So the matching and the potentials are updated incrementally, and a search
starts only from the nodes that an update leaves unmatched with a positive potential.

Equal distances are common on a grid. A hash of the pixel and the annotator breaks ties, so the matched pixels do not
depend on the preceding thresholds, and there is no directional bias.
"""

import numpy as np

from edgekit.core.types import Array, BoolArray
from edgekit.evaluation.jit import compile_kernel

MATCH_WEIGHT = 1 << 60
DISTANCE_SCALE = 1 << 16  # Distances are rounded to 1 / DISTANCE_SCALE pixel. A tie-break is less than one such step.
INFINITE_COST = 1 << 62
UNMATCHED = -1
NO_PIXEL = -1


def match_pixels(
    pixels: Array, active_mask: BoolArray, label: BoolArray, radius: float, seed: int, matched_mask: BoolArray
) -> Array:
    """Return the number of matched pairs at each of T thresholds.

    Args:
        pixels: P flat indices into `label`.
        active_mask: T×P, true where a pixel is predicted at a threshold.
        label: One annotator's H×W boundary mask.
        radius: The maximum distance within a pair, in pixels.
        seed: The seed of the tie-breaking hash.
        matched_mask: T×P output. Matched pixels are set to true, and the others are left unchanged.
    """
    padding = int(radius)
    offsets = np.mgrid[-padding : padding + 1, -padding : padding + 1].reshape(2, -1)
    distances = np.hypot(*offsets)
    in_radius = np.flatnonzero(distances <= radius)
    costs = np.rint(distances[in_radius] * DISTANCE_SCALE).astype(np.int64) * DISTANCE_SCALE

    stride = label.shape[1] + 2 * padding
    label_positions, predicted_positions = (
        (indices // label.shape[1] + padding) * stride + indices % label.shape[1] + padding
        for indices in (np.flatnonzero(label), pixels)
    )
    column_grid = np.full((label.shape[0] + 2 * padding) * stride, NO_PIXEL, np.int32)
    column_grid[predicted_positions] = np.arange(len(pixels))
    flat_offsets = offsets[0, in_radius] * stride + offsets[1, in_radius]
    graph = _build_bipartite_graph(column_grid, label_positions, flat_offsets, costs, seed)
    return _sweep_thresholds(*graph, active_mask, matched_mask)


@compile_kernel
def _build_bipartite_graph(
    column_grid: Array, label_positions: Array, flat_offsets: Array, costs: Array, seed: int
) -> tuple[Array, Array, Array, Array]:
    """Return `columns`, then the graph in compressed sparse row (CSR) form: `indptr`, `neighbors` and `edge_weights`.

    The first nodes are the predicted pixels that have a neighbor, and `columns` holds their columns in `active_mask`.
    The label pixels follow. `column_grid` is the padded, flattened image of those columns, or `NO_PIXEL`.
    """
    degrees = np.zeros(column_grid.max() + 1, np.int64)
    for position in label_positions:
        for offset in flat_offsets:
            if column_grid[position + offset] != NO_PIXEL:
                degrees[column_grid[position + offset]] += 1
    columns = np.flatnonzero(degrees)
    node_by_column = np.cumsum(degrees > 0) - 1
    indptr = np.zeros(len(columns) + len(label_positions) + 1, np.int64)
    indptr[1 : len(columns) + 1] = np.cumsum(degrees[columns])
    label_cursor = indptr[len(columns)]
    neighbors, edge_weights = np.empty(2 * label_cursor, np.int32), np.empty(2 * label_cursor, np.int64)

    cursors = indptr[: len(columns)].copy()
    for label_index, position in enumerate(label_positions):
        for offset_index, offset in enumerate(flat_offsets):
            if column_grid[position + offset] != NO_PIXEL:
                node = node_by_column[column_grid[position + offset]]
                hash_value = ((position + offset) * 0x9E3779B1 + seed * 0x7F4A7C15) & 0x7FFFFFFF
                tie_break = ((hash_value ^ hash_value >> 15) * 0x2C1B3C6D >> 15) % DISTANCE_SCALE
                weight = MATCH_WEIGHT - costs[offset_index] - tie_break
                neighbors[label_cursor], neighbors[cursors[node]] = node, len(columns) + label_index
                edge_weights[label_cursor] = edge_weights[cursors[node]] = weight
                cursors[node] += 1
                label_cursor += 1
        indptr[len(columns) + label_index + 1] = label_cursor
    return columns, indptr, neighbors, edge_weights


@compile_kernel
def _sweep_thresholds(
    columns: Array,
    indptr: Array,
    neighbors: Array,
    edge_weights: Array,
    active_mask: BoolArray,
    matched_mask: BoolArray,
) -> Array:
    """Update the matching for each row of `active_mask`, and return the number of pairs per row."""
    node_count = len(indptr) - 1
    mate = np.full(node_count, UNMATCHED, np.int32)
    potential = np.zeros(node_count, np.int64)
    potential[: len(columns)] = INFINITE_COST  # An infinite potential excludes an inactive pixel from every search.
    distance = np.full(node_count, INFINITE_COST, np.int64)
    parent, visited = np.empty(node_count, np.int32), np.empty(node_count, np.int32)
    keys, heap = np.empty(len(edge_weights) + 1, np.int64), np.empty(len(edge_weights) + 1, np.int32)
    unmatched_nodes, added_nodes = np.empty(node_count, np.int32), np.empty(node_count, np.int32)
    pair_counts = np.zeros(len(active_mask), np.int64)

    for row in range(len(active_mask)):
        unmatched_count = added_count = 0
        for node, column in enumerate(columns):
            if active_mask[row, column] == (potential[node] != INFINITE_COST):
                continue
            if active_mask[row, column]:
                added_nodes[added_count] = node
                added_count += 1
                continue
            if mate[node] != UNMATCHED:
                unmatched_nodes[unmatched_count] = mate[node]
                unmatched_count += 1
                mate[mate[node]] = UNMATCHED
            mate[node], potential[node] = UNMATCHED, INFINITE_COST

        # Process added pixels first: one usually rematches a label pixel that lost its mate, which saves a search.
        for node in added_nodes[:added_count]:
            potential[node] = 0
            for edge in range(indptr[node], indptr[node + 1]):
                potential[node] = max(potential[node], edge_weights[edge] - potential[neighbors[edge]])
            if potential[node]:
                _augment_matching(
                    node, indptr, neighbors, edge_weights, mate, potential, distance, parent, visited, keys, heap
                )
        for node in unmatched_nodes[:unmatched_count]:
            if mate[node] == UNMATCHED and potential[node]:
                _augment_matching(
                    node, indptr, neighbors, edge_weights, mate, potential, distance, parent, visited, keys, heap
                )

        for node, column in enumerate(columns):
            is_matched = mate[node] != UNMATCHED
            matched_mask[row, column] |= is_matched
            pair_counts[row] += is_matched
    return pair_counts


@compile_kernel
def _augment_matching(
    root: int,
    indptr: Array,
    neighbors: Array,
    edge_weights: Array,
    mate: Array,
    potential: Array,
    distance: Array,
    parent: Array,
    visited: Array,
    keys: Array,
    heap: Array,
) -> None:
    """Match `root` or reduce its potential to zero, along the alternating path of minimum reduced cost.

    The path ends at an unmatched node of the other partition, or at a node of root's partition that becomes unmatched.
    The last five arrays are preallocated buffers. `keys` and `heap` are the priorities and nodes of a binary min-heap.
    """
    best_cost, end_node, is_end_in_root_partition = potential[root], root, True
    node, node_distance = root, 0
    visited_count = heap_size = 0
    while True:
        if node_distance + potential[node] < best_cost:
            best_cost, end_node, is_end_in_root_partition = node_distance + potential[node], node, True
        for edge in range(indptr[node], indptr[node + 1]):
            neighbor = neighbors[edge]
            path_cost = node_distance + potential[node] + potential[neighbor] - edge_weights[edge]
            if path_cost < best_cost and path_cost < distance[neighbor]:
                if distance[neighbor] == INFINITE_COST:
                    visited[visited_count] = neighbor
                    visited_count += 1
                distance[neighbor], parent[neighbor] = path_cost, node
                if mate[neighbor] == UNMATCHED:
                    best_cost, end_node, is_end_in_root_partition = path_cost, neighbor, False
                else:
                    _push_heap(keys, heap, heap_size, path_cost, neighbor)
                    heap_size += 1
        while heap_size and keys[0] > distance[heap[0]]:
            heap_size = _pop_heap(keys, heap, heap_size)
        if not heap_size or keys[0] >= best_cost:
            break
        node, node_distance = mate[heap[0]], keys[0]
        heap_size = _pop_heap(keys, heap, heap_size)

    potential[root] -= best_cost
    for neighbor in visited[:visited_count]:
        if distance[neighbor] < best_cost:
            potential[neighbor] += best_cost - distance[neighbor]
            potential[mate[neighbor]] -= best_cost - distance[neighbor]
        distance[neighbor] = INFINITE_COST

    if is_end_in_root_partition:
        mate[end_node], end_node = UNMATCHED, mate[end_node]
    while end_node != UNMATCHED:
        node = parent[end_node]
        previous_mate = mate[node]
        mate[node], mate[end_node] = end_node, node
        end_node = previous_mate


@compile_kernel
def _push_heap(keys: Array, heap: Array, size: int, key: int, node: int) -> None:
    index = size
    while index and keys[(index - 1) >> 1] > key:
        parent_index = (index - 1) >> 1
        keys[index], heap[index] = keys[parent_index], heap[parent_index]
        index = parent_index
    keys[index], heap[index] = key, node


@compile_kernel
def _pop_heap(keys: Array, heap: Array, size: int) -> int:
    """Remove the minimum, and return the new size."""
    size -= 1
    index, child_index = 0, 1
    while child_index < size:
        child_index += keys[child_index + 1] < keys[child_index]
        if keys[child_index] >= keys[size]:
            break
        keys[index], heap[index] = keys[child_index], heap[child_index]
        index, child_index = child_index, 2 * child_index + 1
    keys[index], heap[index] = keys[size], heap[size]
    return size
