"""Stereo photographs of the optic disc. A research aid: it makes no diagnosis."""

from .disc import Disc, find_disc

__all__ = ["Disc", "find_disc"]
