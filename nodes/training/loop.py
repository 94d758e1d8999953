"""The training loop, optimiser and batching that all networks share."""

from collections.abc import Callable, Iterator
from itertools import cycle, islice
from typing import Any

import cv2
import numpy as np
import torch
from numpy.random import Generator
from rich.progress import Progress, TextColumn
from torch import Tensor, nn

Sample = tuple[Any, ...]
"""A crop, followed by its targets."""

PEAK_LEARNING_RATE = 0.015
FINE_TUNING_LEARNING_RATE = 0.001
WEIGHT_DECAY = 0.05
WARM_UP_FRACTION = 0.03
MAX_REPLAY_BUFFER_SIZE = 4096


def initialise_training(seed: int, thread_count: int) -> Generator:
    """Seed torch, set the thread counts, and return a NumPy generator with the same seed."""
    torch.manual_seed(seed)
    torch.set_num_threads(thread_count)
    cv2.setNumThreads(1)  # The crops are too small to benefit from threads.
    return np.random.default_rng(seed)


def collate_batch(samples: Iterator[Sample], batch_size: int) -> list[Tensor]:
    return [torch.from_numpy(np.array(column)) for column in zip(*islice(samples, batch_size), strict=True)]


def replay_samples(samples: Iterator[Sample], rng: Generator, *, total_count: int) -> Iterator[Sample]:
    """Yield each sample twice on average from a shuffle buffer: generating one can cost as much as training on it."""
    buffer_size = min(total_count, MAX_REPLAY_BUFFER_SIZE)
    buffer = list(islice(samples, buffer_size))
    for write_index, sample in zip(cycle(range(buffer_size)), samples):
        buffer[write_index] = sample
        yield from (buffer[index] for index in rng.integers(buffer_size, size=2))


def compute_pooled_ious(predictions: Tensor, targets: Tensor) -> list[float]:
    """Return the IoU of each channel of (N, C, H, W) maps, thresholded at 0.5 and pooled over the batch."""
    predictions, targets = predictions > 0.5, targets > 0.5
    intersection, union = (pixels.sum((0, 2, 3)) for pixels in (predictions & targets, predictions | targets))
    return (intersection / union.clamp(min=1)).tolist()


def train_network(
    network: nn.Module,
    compute_loss: Callable[..., Tensor],
    samples: Iterator[Sample],
    *,
    step_count: int,
    batch_size: int,
    pretrained: nn.Module | None = None,
) -> None:
    """Minimise `compute_loss(*outputs, *targets)`, and leave `network` in evaluation mode.

    The submodule `pretrained` gets a lower learning rate, to preserve its features.
    """
    network.to(memory_format=torch.channels_last).train()
    optimisers = create_optimisers(network, pretrained)
    with Progress(*Progress.get_default_columns(), TextColumn("loss {task.fields[loss]:.4f}")) as progress:
        task, average_loss = progress.add_task("Training", total=step_count, loss=np.nan), 0.0
        for step in range(step_count):
            crops, *targets = collate_batch(samples, batch_size)
            loss = compute_loss(*network(crops), *targets)
            network.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            rate_factor = compute_rate_factor((step + 0.5) / step_count)
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = rate_factor * optimiser.defaults["lr"]
                optimiser.step()
            average_loss += (loss.item() - average_loss) / min(step + 1, 100)
            progress.update(task, advance=1, loss=average_loss)
    network.eval()


def compute_rate_factor(progress: float) -> float:
    """Return the learning rate's factor at `progress` from 0 to 1: a short warm-up, then a linear decay."""
    return max(min(progress / WARM_UP_FRACTION, 1 - progress), 0)


def create_optimisers(network: nn.Module, pretrained: nn.Module | None) -> list[torch.optim.Optimizer]:
    pretrained_parameters = set() if pretrained is None else set(pretrained.parameters())
    filters: list[nn.Parameter] = []
    others: list[nn.Parameter] = []
    for parameter in network.parameters():
        if parameter not in pretrained_parameters:
            (filters if parameter.ndim == 4 and parameter.shape[-1] > 1 else others).append(parameter)
    optimisers = [Muon(filters), torch.optim.AdamW(others, PEAK_LEARNING_RATE, fused=True)]
    if pretrained is not None:
        optimisers.append(torch.optim.AdamW(pretrained.parameters(), FINE_TUNING_LEARNING_RATE, fused=True))
    return optimisers


class Muon(torch.optim.Optimizer):
    """Orthogonalised momentum (Jordan et al., 2024). `torch.optim.Muon` does not accept convolution filters."""

    def __init__(self, filters: list[nn.Parameter]) -> None:
        super().__init__(filters, {"lr": PEAK_LEARNING_RATE})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weights in group["params"]:
            momentum = self.state[weights].setdefault("momentum", torch.zeros_like(weights))
            momentum.lerp_(weights.grad, 0.1)
            direction = _orthogonalise_matrix(weights.grad.lerp(momentum, 0.9).flatten(1)).view(weights.shape)
            weights.mul_(1 - group["lr"] * WEIGHT_DECAY).sub_(direction * group["lr"])


def _orthogonalise_matrix(matrix: Tensor) -> Tensor:
    """Apply Newton-Schulz iterations, which bring every singular value close to 1."""
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix
