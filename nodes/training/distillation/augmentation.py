"""Crops and degrades batches of images on the training device. Images are float (N, C, H, W), from 0 to 255.

Nothing here reads a value back or creates a tensor on the host, so that a step can be captured as a CUDA graph.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Sampler:
    """Draws a random value for each image of a batch."""

    count: int
    device: torch.device

    def draw_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(self.count, *shape, device=self.device).uniform_(low, high)

    def draw_log_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self.draw_uniform(math.log(low), math.log(high), *shape).exp()

    def draw_normal(self, sigma: float, *shape: int) -> Tensor:
        return torch.empty(self.count, *shape, device=self.device).normal_(0, sigma)

    def draw_flags(self, probability: float, *shape: int) -> Tensor:
        return self.draw_uniform(0, 1, *shape) < probability

    def draw_offsets(self, sigma: float) -> Tensor:
        return torch.view_as_complex(self.draw_normal(sigma, 2))

    def draw_field(self, grid_side: int, size: tuple[int, ...]) -> Tensor:
        """Return smooth noise of about unit variance, (N, 1, *size)."""
        knots = torch.arange(grid_side, device=self.device)
        rows, columns = (
            (1 - (torch.linspace(0, grid_side - 1, side, device=self.device)[:, None] - knots).abs()).clamp(min=0)
            for side in size
        )
        return rows @ self.draw_normal(1, 1, grid_side, grid_side) @ columns.T


@dataclass(frozen=True)
class Crops:
    """A batch of `geometry.Crop`."""

    centres: Tensor
    steps: Tensor
    size: tuple[int, int]
    mirrored: Tensor

    def get_positions(self, oversampling: int = 1) -> Tensor:
        """Return each sample's position in the source, (N, H, W)."""
        offsets = create_grid(self.size[0] * oversampling, self.size[1] * oversampling, self.steps.device)
        x = torch.where(self.mirrored, -1, 1)[:, None, None] * offsets.real
        return self.centres[:, None, None] + self.steps[:, None, None] / oversampling * (x + 1j * offsets.imag)

    def extract_pixels(self, images: Tensor, oversampling: int = 2, padding: str = "border") -> Tensor:
        return functional.avg_pool2d(sample_images(images, self.get_positions(oversampling), padding), oversampling)

    def convert_vectors(self, vectors: Tensor) -> Tensor:
        """From the source's pixels to the crops'."""
        return mirror_vectors(vectors / self.steps, self.mirrored)

    def convert_points(self, points: Tensor) -> Tensor:
        """Return offsets from the crops' centres."""
        return self.convert_vectors(points - self.centres)


def mirror_vectors(vectors: Tensor, mirrored: Tensor) -> Tensor:
    return torch.complex(torch.where(mirrored, -vectors.real, vectors.real), vectors.imag)


def create_grid(width: int, height: int, device: torch.device) -> Tensor:
    """Return each pixel's offset from the centre, (height, width)."""
    x, y = (torch.arange(side, device=device) - (side - 1) / 2 for side in (width, height))
    return torch.complex(x.expand(height, width), y[:, None].expand(height, width))


def sample_images(images: Tensor, positions: Tensor, padding: str = "border") -> Tensor:
    height, width = images.shape[2:]
    grid = torch.stack([(2 * positions.real + 1) / width - 1, (2 * positions.imag + 1) / height - 1], -1)
    return functional.grid_sample(images.float(), grid, padding_mode=padding, align_corners=False)


def clip_to_frames(images: Tensor, top_left: Tensor, bottom_right: Tensor) -> Tensor:
    """Replicate the pixels at each frame's border outwards, as a crop does. The corners are offsets from the centre."""
    height, width = images.shape[2:]
    grid, low, high = create_grid(width, height, images.device), top_left[:, None, None], bottom_right[:, None, None]
    clamped = torch.complex(grid.real.clamp(low.real, high.real), grid.imag.clamp(low.imag, high.imag))
    return sample_images(images, clamped + complex(width - 1, height - 1) / 2)


def render_blobs(positions: Tensor, centres: Tensor, radii: Tensor, angles: Tensor, random: Sampler) -> Tensor:
    """Return the coverage, (N, 1, H, W), of shapes between an ellipse and a rectangle, with complex `radii`."""
    aligned = (positions - centres[:, None, None]) * torch.polar(torch.ones_like(angles), -angles)[:, None, None]
    radii, power = radii[:, None, None], random.draw_log_uniform(2, 12, 1, 1)
    distances = ((aligned.real / radii.real).abs() ** power + (aligned.imag / radii.imag).abs() ** power) ** (1 / power)
    return ((1 - distances) * torch.minimum(radii.real, radii.imag) + 0.5).clamp(0, 1)[:, None]


def draw_occluders(images: Tensor, coverage: Tensor, random: Sampler) -> Tensor:
    """Fill `coverage` with a colour, which is often the image's own, as a hand's is, with shading and pleats."""
    channel_count, *size = images.shape[1:]
    own_colour = images.mean((2, 3), keepdim=True) * random.draw_uniform(0.5, 1.3, 1, 1, 1)
    other_colour = random.draw_uniform(5, 245, 1, 1, 1) * random.draw_uniform(0.75, 1.1, channel_count, 1, 1)
    colour = torch.where(random.draw_flags(0.45, 1, 1, 1), own_colour, other_colour)
    waves = create_grid(size[1], size[0], images.device) * random.draw_offsets(0.6)[:, None, None]
    pattern = waves.real.sin()[:, None] * random.draw_uniform(0, 1, 1, 1, 1) + random.draw_field(6, tuple(size))
    return images.lerp(colour * (1 + pattern * random.draw_uniform(0, 0.55, 1, 1, 1) ** 2), coverage)


def degrade_images(images: Tensor, random: Sampler, max_blur_px: float) -> Tensor:
    """Simulate uneven light and a cheap camera. The result has whole values."""
    channel_count, *size = images.shape[1:]
    images = images * (random.draw_field(3, tuple(size)) * random.draw_uniform(0, 0.6, 1, 1, 1) ** 2).exp()
    if channel_count == 3:
        saturation = random.draw_uniform(0.4, 1.3, 1, 1, 1)
        images = _get_luma(images).lerp(images, saturation) * random.draw_normal(0.09, 3, 1, 1).exp()
    dimming = random.draw_log_uniform(0.2, 1, 1, 1, 1) ** random.draw_flags(0.35, 1, 1, 1)
    exposure = random.draw_normal(0.22, 1, 1, 1).exp() * dimming
    blur_px = 0.3 + (max_blur_px - 0.3) * random.draw_uniform(0, 1, 1) ** 2
    stretch = (random.draw_normal(0.15, 2) * (1 + 2 * random.draw_flags(0.15, 1))).exp()
    images = _blur_images(images * exposure, blur_px * stretch)
    images = 255 * (images / 255).clamp(1e-4, 1) ** random.draw_normal(0.22, 1, 1, 1).exp()
    images = images + (255 - images) * random.draw_uniform(0, 0.65, 1, 1, 1) ** 4

    grain_px = blur_px * random.draw_uniform(0.3, 1, 1).expand(-1, 2)
    noise = random.draw_normal(1, 1, *size) + random.draw_normal(0.5, channel_count, *size)
    noise = _blur_images(noise, grain_px)
    images = (
        images + noise / noise.std((1, 2, 3), keepdim=True) * random.draw_log_uniform(0.3, 6, 1, 1, 1) * dimming**0.4
    )
    detail = images - _blur_images(images, (blur_px + 0.5).expand(-1, 2))
    images = images + detail * random.draw_uniform(0, 1.5, 1, 1, 1) * random.draw_flags(0.3, 1, 1, 1)
    luma = _get_luma(images)
    compressed = luma.lerp(_compress_images(luma, random), random.draw_flags(0.5, 1, 1, 1).float())
    if channel_count == 3:
        chroma = _blur_images(images - luma, (blur_px * random.draw_uniform(0.5, 2, 1)).expand(-1, 2))
        compressed = compressed + chroma * random.draw_flags(0.72, 1, 1, 1)
    return compressed.clamp(0, 255).round()


def _get_luma(images: Tensor) -> Tensor:
    return images if images.shape[1] == 1 else 0.114 * images[:, :1] + 0.587 * images[:, 1:2] + 0.299 * images[:, 2:]


def _blur_images(images: Tensor, sigmas: Tensor) -> Tensor:
    """`sigmas` is (N, 2): vertical and horizontal."""
    matrices = []
    for axis, side in enumerate(images.shape[2:]):
        indices = torch.arange(side, device=images.device)
        matrices.append((-(((indices - indices[:, None]) / sigmas[:, axis, None, None, None]) ** 2) / 2).softmax(-1))
    return matrices[0] @ images @ matrices[1].mT


def _compress_images(images: Tensor, random: Sampler) -> Tensor:
    """Quantise the cosine transform of 8 x 8 blocks, as JPEG does."""
    height, width = images.shape[2:]
    padded = functional.pad(images, (3, -(width + 3) % 8, 5, -(height + 5) % 8), mode="replicate")
    blocks = torch.unflatten(torch.unflatten(padded, 3, (-1, 8)), 2, (-1, 8)).transpose(3, 4)
    indices = torch.arange(8.0, device=images.device)
    basis = functional.normalize((indices[:, None] * (indices + 0.5) * math.pi / 8).cos(), dim=1)
    steps = random.draw_log_uniform(1, 9, 1, 1, 1, 1, 1) * (1 + 0.6 * (indices + indices[:, None]))
    blocks = basis.T @ ((basis @ blocks @ basis.T / steps).round() * steps) @ basis
    return blocks.transpose(3, 4).reshape(padded.shape)[..., 5 : 5 + height, 3 : 3 + width]
