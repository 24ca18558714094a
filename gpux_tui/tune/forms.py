"""A target's form: the provider, variant and precision, which decide its answers.

Its other keys, such as threads, are its settings. They change its speed and hardly its answers.
"""

from collections.abc import Hashable
from dataclasses import replace

from gpux_tui.providers.targets import (
    BLOCK_WEIGHTS,
    CALIBRATED,
    DYNAMIC_INT8,
    PARTS,
    ROUNDED_BY_GPTQ,
    VARIANT_STEPS,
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


def has_variant_or_precision(target: Target) -> bool:
    return target.has_step(*VARIANT_STEPS) or bool(target.precision)


def kept_layers(target: Target) -> set[tuple[str, str]]:
    """Return the part and the name of each kept layer. A shared one counts for both parts."""
    return {(part, name) for part in PARTS for name in target.for_part(part).kept}


def without_kept_layers(target: Target) -> Target:
    for part in PARTS:
        target = target.with_part(part, keep=None)
    return replace(target, keep=None)


def family_of(target: Target) -> Hashable:
    """Return a key that is shared by the targets that one tool makes and one provider loads."""
    if target.part_settings:
        # Judging such a target takes longer than making its variant.
        return target.provider, PARTS
    if target.has_step(*ROUNDED_BY_GPTQ):
        # Its rounding is slow, but is done once for every choice of kept layers.
        return target.provider, target.variant, bool(target.keep)
    for steps in (DYNAMIC_INT8, CALIBRATED, BLOCK_WEIGHTS):
        if target.has_step(*steps):
            return target.provider, steps
    return target.provider, target.variant
