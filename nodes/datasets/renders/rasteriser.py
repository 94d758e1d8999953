"""A pinhole camera, and a triangle rasteriser with a depth buffer."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamer.core.arrays import Floats

from ...common.kernels.compiler import compile_function


@dataclass(frozen=True)
class Camera:
    """It looks along -z at `target`, from `distance_cm`, after the model is turned by `rotation` about `target`."""

    rotation: Floats
    target: Floats
    distance_cm: float
    pixels_per_cm: float
    principal_point: tuple[float, float]
    size: tuple[int, int]

    def transform_points(self, points: Floats) -> Floats:
        return np.asarray((points - self.target) @ self.rotation.T, np.float32)

    def project_points(self, points: Floats) -> Floats:
        """Return the pixel x and y, and the height towards the camera, of points in the model's coordinates."""
        result = self.transform_points(points)
        scale = self.pixels_per_cm * self.distance_cm / (self.distance_cm - result[..., 2])
        result[..., 0] = self.principal_point[0] + result[..., 0] * scale
        result[..., 1] = self.principal_point[1] - result[..., 1] * scale
        return result

    def cast_rays(self, rows: slice, columns: slice) -> tuple[Floats, Floats]:
        """Return a point on each pixel's ray and its direction, both (3, height, width), in camera coordinates."""
        y, x = np.mgrid[rows, columns].astype(np.float32)
        x, y = (x - self.principal_point[0]) / self.pixels_per_cm, (self.principal_point[1] - y) / self.pixels_per_cm
        directions = np.array([x, y, np.full_like(x, -self.distance_cm)])
        return np.array([x, y, np.zeros_like(x)]), directions / np.sqrt((directions**2).sum(axis=0))


def _rasterise_triangles(points: Floats, triangles: NDArray[np.intp], attributes: Floats, output: Floats) -> None:
    """Interpolate the nearest triangle's (V, A) `attributes` into each pixel of the (A, height, width) `output`."""
    height, width = output.shape[1:]
    depths = np.full((height, width), -np.inf, np.float32)
    for index in range(len(triangles)):
        a, b, c = triangles[index, 0], triangles[index, 1], triangles[index, 2]
        ax, ay, bx, by, cx, cy = points[a, 0], points[a, 1], points[b, 0], points[b, 1], points[c, 0], points[c, 1]
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        if area == 0:
            continue
        left, right = max(math.ceil(min(ax, bx, cx)), 0), min(math.floor(max(ax, bx, cx)), width - 1)
        for y in range(max(math.ceil(min(ay, by, cy)), 0), min(math.floor(max(ay, by, cy)), height - 1) + 1):
            for x in range(left, right + 1):
                v = ((x - ax) * (cy - ay) - (cx - ax) * (y - ay)) / area
                w = ((bx - ax) * (y - ay) - (x - ax) * (by - ay)) / area
                u = 1 - v - w
                depth = u * points[a, 2] + v * points[b, 2] + w * points[c, 2]
                if min(u, v, w) >= -1e-5 and depth > depths[y, x]:
                    depths[y, x] = depth
                    for k in range(attributes.shape[1]):
                        output[k, y, x] = u * attributes[a, k] + v * attributes[b, k] + w * attributes[c, k]


def _compute_normals(vertices: Floats, triangles: NDArray[np.intp]) -> Floats:
    normals = np.zeros_like(vertices)
    for index in range(len(triangles)):
        a, b, c = triangles[index, 0], triangles[index, 1], triangles[index, 2]
        for axis in range(3):
            i, j = (axis + 1) % 3, (axis + 2) % 3
            component = (vertices[b, i] - vertices[a, i]) * (vertices[c, j] - vertices[a, j])
            component -= (vertices[b, j] - vertices[a, j]) * (vertices[c, i] - vertices[a, i])
            for vertex in (a, b, c):
                normals[vertex, axis] += component
    for vertex in range(len(normals)):
        length = math.sqrt(normals[vertex, 0] ** 2 + normals[vertex, 1] ** 2 + normals[vertex, 2] ** 2) + 1e-12
        for axis in range(3):
            normals[vertex, axis] /= length
    return normals


rasterise_triangles = compile_function(
    _rasterise_triangles, "(float32[:, ::1], intp[:, ::1], float32[:, ::1], float32[:, :, ::1])"
)
compute_normals = compile_function(_compute_normals, "(float32[:, ::1], intp[:, ::1])")
