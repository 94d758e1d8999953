"""Views as tensors on the training device, and random batches of them."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np
import torch
from torch import Tensor

from ...datasets.views import EyeView, FaceView

Bank = dict[str, Tensor]
"""Each field of a list of views, stacked."""
Mixture = Sequence[tuple[Bank, float]]
"""Banks with their fractions of a batch."""

_DTYPES = {"u": torch.uint8, "c": torch.complex64}


def create_bank(views: Sequence[EyeView] | Sequence[FaceView], device: torch.device) -> Bank:
    columns = {field.name: np.array([getattr(view, field.name) for view in views]) for field in fields(views[0])}
    return {
        name: torch.from_numpy(values).to(device, _DTYPES.get(values.dtype.kind, torch.float32))
        for name, values in columns.items()
    }


def concatenate_banks(banks: Sequence[Bank]) -> Bank:
    return {name: torch.cat([bank[name] for bank in banks]) for name in banks[0]}


def select_views(bank: Bank, selection: Tensor | slice) -> Bank:
    return {name: values[selection] for name, values in bank.items()}


def draw_batch(mixture: Mixture, batch_size: int) -> Bank:
    """Return random views, in the order of their banks."""
    fractions = np.array([0, *(fraction for _, fraction in mixture)])
    counts = np.diff((fractions.cumsum() / fractions.sum() * batch_size).round().astype(int)).tolist()
    return concatenate_banks(
        [
            select_views(bank, torch.randint(len(bank["pixels"]), (count,), device=bank["pixels"].device))
            for (bank, _), count in zip(mixture, counts, strict=True)
        ]
    )
