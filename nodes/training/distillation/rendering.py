"""Renders views in worker processes, while the device trains."""

from collections.abc import Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import count

import cv2
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from streamer.core.arrays import Image

from ...datasets.faces.photos import Photo
from ...datasets.faces.views import cut_clutter_view
from ...datasets.renders.views import ViewRenderer
from ...datasets.views import CLOSE_PX, MEDIUM_PX, WIDE_PX, EyeView, FaceView
from .banks import Bank, concatenate_banks, create_bank

CHUNK_SIZE = 100
FRACTIONS = {"medium": 0.4, "wide": 0.1, "close": 0.16, "faces": 0.18, "clutter": 0.16}
_EYE_WIDTHS = {"medium": MEDIUM_PX, "wide": WIDE_PX, "close": CLOSE_PX}

_Sources = tuple[ViewRenderer, Sequence[Photo], Sequence[Image]]
_Views = list[EyeView] | list[FaceView]
_worker_sources: _Sources


class RenderQueue:
    def __init__(self, sources: _Sources, seed: int, process_count: int) -> None:
        """`sources` are the renderer, and the labelled photographs and the scenes that clutter is cut from."""
        self._pool = ProcessPoolExecutor(process_count, initializer=_initialise_worker, initargs=(sources,))
        self._seeds = ((seed, index) for index in count())
        self._pending: list[tuple[str, Future[_Views]]] = []
        self._banks: dict[str, Bank] = {}

    def request_views(self, view_count: int) -> None:
        for kind, fraction in FRACTIONS.items():
            total = max(round(view_count * fraction), 1)
            for start in range(0, total, CHUNK_SIZE):
                future = self._pool.submit(_render_chunk, kind, min(CHUNK_SIZE, total - start), next(self._seeds))
                self._pending.append((kind, future))

    def collect_banks(self, device: torch.device) -> dict[str, Bank]:
        """Wait for the requested views, and return all so far by kind."""
        parts = {kind: [self._banks.pop(kind)] if kind in self._banks else [] for kind in FRACTIONS}
        while self._pending:
            kind, future = self._pending.pop(0)
            parts[kind].append(create_bank(future.result(), device))
        self._banks = {kind: concatenate_banks(parts.pop(kind)) for kind in FRACTIONS}
        return self._banks

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def _initialise_worker(sources: _Sources) -> None:
    global _worker_sources
    _worker_sources = sources
    cv2.setNumThreads(1)
    threadpool_limits(1)


def _render_chunk(kind: str, view_count: int, seed: tuple[int, int]) -> _Views:
    (renderer, photos, scenes), rng = _worker_sources, np.random.default_rng(seed)
    if kind == "faces":
        return [renderer.render_face(rng) for _ in range(view_count)]
    if kind == "clutter":
        return [cut_clutter_view(photos, scenes, rng) for _ in range(view_count)]
    return [renderer.render_eye(rng, _EYE_WIDTHS[kind]) for _ in range(view_count)]
