"""The ICT face model's skin, with a membrane over each eye's opening and controls for the lids.

Lengths are in centimetres, with y up and the face looking along +z. The subject's right eye has index 0.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import RBFInterpolator
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from streamer.core.arrays import Floats
from streamer.core.errors import StreamerError

from ..faces.labels import POINTS_PER_LID

Indices = NDArray[np.intp]

LID_LANDMARKS = (((36, 37, 38, 39), (36, 41, 40, 39)), ((45, 44, 43, 42), (45, 46, 47, 42)))
"""For each eye, the upper and the lower lid from the outer corner to the inner, among the usual 68 landmarks."""
FEATURE_LANDMARKS = np.r_[:36, 48:60]
LID_INFLUENCE_CM = 0.55
"""The geodesic distance over which the skin follows a lid."""
_SKIN_MATERIALS = ("M_Face", "M_BackHead")
_LID_FRACTIONS = np.linspace(0, 1, POINTS_PER_LID)


@dataclass(frozen=True)
class HeadModel:
    vertices: Floats
    """(V, 3). The lids' vertices appear twice: in the skin, and in the membranes."""
    triangles: Indices
    identity_modes: Floats
    expression_modes: dict[str, Floats]
    lid_sampler: csr_array
    """(2 eyes * 2 lids * POINTS_PER_LID, V): maps vertices to evenly spaced points on the lids."""
    lid_weights: Floats
    """The transposed shape: spreads displacements of those points over the skin."""
    membrane: Floats
    """(V, 3): the eye's index plus 1, the fraction of the way to the inner corner, and 1 on the lower lid."""
    texture_weights: Floats
    """(V, P): maps a photograph's features and lid points to each vertex's position in it."""

    def get_lids(self, vertices: Floats) -> Floats:
        """Return (eye, lid, POINTS_PER_LID, 3)."""
        return np.asarray(self.lid_sampler @ vertices, np.float32).reshape(2, 2, POINTS_PER_LID, 3)

    def move_lids(self, vertices: Floats, lids: Floats) -> Floats:
        return np.asarray(vertices + self.lid_weights @ (lids - self.get_lids(vertices)).reshape(-1, 3))

    def select_vertices(self, is_selected: NDArray[np.bool_]) -> HeadModel:
        """Return the part of the mesh that `is_selected`, which must include the lids."""
        new_indices = np.cumsum(is_selected) - 1
        return replace(
            self,
            vertices=self.vertices[is_selected],
            triangles=new_indices[self.triangles[is_selected[self.triangles].all(axis=1)]],
            identity_modes=np.ascontiguousarray(self.identity_modes[:, is_selected]),
            expression_modes={name: mode[is_selected] for name, mode in self.expression_modes.items()},
            lid_sampler=self.lid_sampler[:, is_selected],
            lid_weights=self.lid_weights[is_selected],
            membrane=self.membrane[is_selected],
            texture_weights=self.texture_weights[is_selected],
        )


def load_head_model(path: Path) -> HeadModel:
    try:
        with np.load(path) as archive:
            arrays = dict(archive)
        is_skin = np.isin(arrays["material_names"], _SKIN_MATERIALS)[arrays["triangle_materials"]]
    except (OSError, ValueError, KeyError) as error:
        raise StreamerError(f"Cannot read the ICT face model from {path} ({error}).") from error
    triangles = arrays["triangles"][is_skin].astype(np.intp)
    vertices, landmarks = arrays["vertices"][: triangles.max() + 1], arrays["landmarks"]
    graph = _build_edge_graph(vertices, triangles)
    rings = [_trace_path(graph, landmarks[list(lid)]) for eye in LID_LANDMARKS for lid in eye]
    fractions = [_compute_arc_fractions(vertices[ring]) for ring in rings]
    triangles = _remove_sockets(graph, triangles, np.concatenate(rings))

    sources = np.concatenate([np.arange(len(vertices)), *rings])
    copies = np.split(np.arange(len(vertices), len(sources)), np.cumsum([len(ring) for ring in rings[:-1]]))
    membrane = np.zeros((len(sources), 3), np.float32)
    lid_sampler = np.zeros((4, POINTS_PER_LID, len(sources)), np.float32)
    for index, (copy, fraction) in enumerate(zip(copies, fractions, strict=True)):
        membrane[copy] = np.stack(np.broadcast_arrays(1 + index // 2, fraction, index % 2), axis=1)
        lid_sampler[index][:, copy] = _build_interpolation(_LID_FRACTIONS, fraction)
    strips = [_stitch_lids(copies[index], copies[index + 1], membrane[:, 1]) for index in (0, 2)]

    lid_points = (lid_sampler @ vertices[sources]).reshape(2, 2, POINTS_PER_LID, 3)
    controls = np.concatenate([vertices[landmarks[FEATURE_LANDMARKS]], select_control_points(lid_points)])[:, :2]
    spline = RBFInterpolator(controls, np.eye(len(controls)), smoothing=0.002)
    expression_modes = arrays["expression_modes"][:, sources].astype(np.float32)
    return HeadModel(
        vertices=vertices[sources],
        triangles=np.concatenate([triangles, *strips]),
        identity_modes=np.ascontiguousarray(arrays["identity_modes"][:, sources], np.float32),
        expression_modes=dict(zip(arrays["expression_names"].tolist(), expression_modes, strict=True)),
        lid_sampler=csr_array(lid_sampler.reshape(-1, len(sources))),
        lid_weights=_compute_lid_weights(_build_edge_graph(vertices, triangles), rings, fractions)[sources],
        membrane=membrane,
        texture_weights=spline(vertices[sources, :2]).astype(np.float32),
    )


def select_control_points[Scalar: np.generic](lids: NDArray[Scalar]) -> NDArray[Scalar]:
    """Return every other point of (eye, lid, POINTS_PER_LID, ...), with each corner once."""
    return np.concatenate([points for upper, lower in lids for points in (upper[::2], lower[2:-1:2])])


def _build_edge_graph(vertices: Floats, triangles: Indices) -> csr_array:
    edges = np.unique(np.sort(triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)), axis=0)
    lengths = np.linalg.norm(vertices[edges[:, 0]] - vertices[edges[:, 1]], axis=1)
    return csr_array((lengths, edges.T), shape=(len(vertices), len(vertices)))


def _trace_path(graph: csr_array, waypoints: Indices) -> Indices:
    path = [waypoints[0]]
    for _, end in pairwise(waypoints):
        predecessors = dijkstra(graph, directed=False, indices=end, return_predecessors=True)[1]
        while path[-1] != end:
            path.append(predecessors[path[-1]])
    return np.array(path, np.intp)


def _compute_arc_fractions(points: Floats) -> Floats:
    lengths = np.r_[0, np.linalg.norm(np.diff(points[:, :2], axis=0), axis=1).cumsum()]
    return np.asarray(lengths / lengths[-1], np.float32)


def _build_interpolation(positions: NDArray[np.floating], knots: NDArray[np.floating]) -> Floats:
    """Return the matrix that interpolates values at `knots` linearly to `positions`."""
    return np.array([np.interp(positions, knots, row) for row in np.eye(len(knots))], np.float32).T


def _remove_sockets(graph: csr_array, triangles: Indices, rings: Indices) -> Indices:
    is_off_ring = np.ones(graph.shape[0], bool)
    is_off_ring[rings] = False
    components = connected_components(graph[is_off_ring][:, is_off_ring], directed=False)[1]
    is_outside = is_off_ring.copy()
    is_outside[is_off_ring] = components == np.bincount(components).argmax()
    return triangles[is_outside[triangles].any(axis=1)]


def _stitch_lids(upper: Indices, lower: Indices, fractions: Floats) -> Indices:
    """Triangulate the strip between two lids."""
    triangles, ends = [], [upper[0], lower[0]]
    for vertex in sorted([*upper[1:], *lower[1:]], key=lambda vertex: float(fractions[vertex])):
        triangles.append([*ends, vertex])
        ends[int(vertex in lower)] = vertex
    return np.array(triangles, np.intp)


def _compute_lid_weights(graph: csr_array, rings: list[Indices], fractions: list[Floats]) -> Floats:
    distances = dijkstra(graph, directed=False, indices=np.concatenate(rings)).T.clip(1e-4, 1e3)
    weights = distances**-4
    weights *= np.exp(-((distances.min(axis=1) / LID_INFLUENCE_CM) ** 2) / 2)[:, None] / weights.sum(1, keepdims=True)
    blocks = np.split(weights, np.cumsum([len(ring) for ring in rings[:-1]]), axis=1)
    columns = [block @ _build_interpolation(row, _LID_FRACTIONS) for block, row in zip(blocks, fractions, strict=True)]
    return np.hstack(columns).astype(np.float32)
