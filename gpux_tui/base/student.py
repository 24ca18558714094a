"""Student's t distribution."""

import functools
import math

import numpy as np

_STEPS = 100_000


@functools.cache
def student_t(degrees: int, risk: float = 0.05) -> float:
    """Return the t that is exceeded, in either direction, with the probability `risk`."""
    # With t = sqrt(degrees) * tan(angle), the density of the angle is a power of its cosine.
    edges = np.linspace(0, math.pi / 2, _STEPS + 1)
    middles = (edges[:-1] + edges[1:]) / 2
    cumulative = np.cumsum(np.cos(middles) ** (degrees - 1))
    angle = np.interp(1 - risk, cumulative / cumulative[-1], edges[1:])
    return math.sqrt(degrees) * math.tan(angle)
