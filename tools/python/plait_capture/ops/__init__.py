"""The conversion of each supported op. Importing a family registers it."""

from . import attention, einsum, elementwise, experts, indexing, losses, norms, reductions, shapes, spatial, weighted
from .registry import CONVERTERS, Call

__all__ = [
    "CONVERTERS",
    "Call",
    "attention",
    "einsum",
    "elementwise",
    "experts",
    "indexing",
    "losses",
    "norms",
    "reductions",
    "shapes",
    "spatial",
    "weighted",
]
