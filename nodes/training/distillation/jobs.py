"""Trains several networks at once for a given time. On a GPU each step is a CUDA graph, on its job's own stream."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..loop import compute_rate_factor, create_optimisers

ADAM_RATE_FACTOR = 0.3
"""The regression heads' hidden layers diverge at the rate that suits the small trainers."""
REPLAY_COUNT, REPLAY_BUFFER_SIZE = 3, 100
"""On a CPU, drawing a batch costs more than training on it, so each is used this often on average."""
MAX_GRADIENT_NORM = 10.0
WARM_UP_STEPS, ROUNDS_PER_SYNCHRONISATION = 3, 8


@dataclass(frozen=True)
class Batch:
    crops: Tensor
    compute_loss: Callable[..., Tensor]
    """Takes the network's outputs."""


Task = Callable[[], Batch]


@dataclass
class Job:
    network: nn.Module
    task: Task
    pretrained: nn.Module | None = None
    step_count: int = 0
    loss: float = 0.0
    """The mean over the last steps."""


class _Stepper:
    def __init__(self, job: Job, device: torch.device) -> None:
        self._job, self._device = job, device
        job.network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self._optimisers = create_optimisers(job.network, job.pretrained)
        self._optimisers[1].defaults["lr"] *= ADAM_RATE_FACTOR
        self._rate_factor, self.loss = torch.zeros((), device=device), torch.zeros((), device=device)
        self._batches: deque[Batch] = deque(maxlen=REPLAY_BUFFER_SIZE)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._stream = torch.cuda.Stream() if device.type == "cuda" else None  # type: ignore[no-untyped-call]
        if self._stream:
            for optimiser in self._optimisers:
                optimiser.param_groups[0]["capturable"] = True
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                for _ in range(WARM_UP_STEPS):
                    self._compute_step()
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._compute_step()

    def run_step(self, rate_factor: float) -> None:
        self._job.step_count += 1
        with torch.cuda.stream(self._stream):
            self._rate_factor.fill_(rate_factor)
            self._graph.replay() if self._graph else self._compute_step()

    def _replay_batch(self) -> Batch:
        if len(self._batches) < REPLAY_BUFFER_SIZE or self._job.step_count % REPLAY_COUNT == 0:
            self._batches.append(self._job.task())
            return self._batches[-1]
        return self._batches[int(torch.randint(REPLAY_BUFFER_SIZE, ()))]

    def _run_network(self, crops: Tensor) -> list[Tensor]:
        with torch.autocast("cuda", torch.bfloat16, enabled=self._stream is not None, cache_enabled=False):
            return [output.float() for output in self._job.network(crops)]

    def _compute_step(self) -> None:
        network = self._job.network
        network.zero_grad()
        batch = self._job.task() if self._stream else self._replay_batch()
        loss = batch.compute_loss(*self._run_network(batch.crops))
        loss.backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = self._rate_factor * optimiser.defaults["lr"]
            optimiser.step()
        self.loss.lerp_(loss.detach(), 0.01)


def run_jobs(jobs: Sequence[Job], seconds: float, device: torch.device) -> None:
    """Give every job the same number of steps, and leave the networks in evaluation mode."""
    steppers = [_Stepper(job, device) for job in jobs]
    start, round_count = time.monotonic(), 0
    while (progress := (time.monotonic() - start) / seconds) < 1 or not round_count:
        for stepper in steppers:
            stepper.run_step(compute_rate_factor(progress))
        round_count += 1
        if device.type == "cuda" and round_count % ROUNDS_PER_SYNCHRONISATION == 0:
            torch.cuda.synchronize()  # Otherwise the clock would run ahead of the queued steps.
    if device.type == "cuda":
        torch.cuda.synchronize()
    for job, stepper in zip(jobs, steppers, strict=True):
        job.loss = stepper.loss.item() / (1 - 0.99**round_count)
        job.network.zero_grad()
        job.network.eval()
