"""A target's form: the provider, variant and precision, which decide its answers.

Its other keys, such as threads, are its settings. They change its speed and hardly its answers.
"""

from collections.abc import Hashable
from dataclasses import replace

from gpux_tui.providers.targets import (
    BLOCK_WEIGHTS,
    CALIBRATED,
    DYNAMIC_INT8,
    GPTQ,
    INT8_GPTQ,
    Target,
)


def without_resources(target: Target) -> Target:
    """Return the target without the settings that cannot change its answers."""
    return replace(target, threads=None, streams=None, spin=None, arena=None)


def form_of(target: Target) -> Target:
    """Return the target without its settings."""
    return replace(without_resources(target), cuda_graph=None, options={})


def has_settings(target: Target) -> bool:
    return target != form_of(target)


def family_of(target: Target) -> Hashable:
    """Return a key that is shared by the targets that one tool makes and one provider loads."""
    if target.has_step(GPTQ, INT8_GPTQ):
        # Its rounding is slow, but is done once for every choice of kept layers.
        return target.provider, target.variant, bool(target.keep)
    for steps in (DYNAMIC_INT8, CALIBRATED, BLOCK_WEIGHTS):
        if target.has_step(*steps):
            return target.provider, steps
    return target.provider, target.variant
