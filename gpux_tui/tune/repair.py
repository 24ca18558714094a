"""The smallest change that brings a fast candidate back within the limit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpux_tui.base.text import plural
from gpux_tui.model.reading import Model
from gpux_tui.providers.targets import (
    INT4,
    INT8_GPTQ,
    PLAIN_STATIC,
    PRECISION_STEPS,
    Target,
    read_variant,
)
from gpux_tui.providers.translation import variant_of
from gpux_tui.tune.leaderboard import Leaderboard
from gpux_tui.tune.result import Candidate
from gpux_tui.variants.clamping import clamped_constants
from gpux_tui.variants.recipes import Layer, Ranking

_HALF_PRECISIONS = ("fp16", "bf16")
# A repair aims at the first share of a limit on KL, and is content above the second.
_AIMED_KL_SHARE = 0.98
_SUFFICIENT_KL_SHARE = 0.93
# It also stops once the layers in doubt hold no more than this share of the weights.
_NEGLIGIBLE_WEIGHT_SHARE = 0.01
_MIN_KL_GAP = 1e-12
_CORRECTED = "It chooses its ranges and rounds its weights so as to lose the least on real inputs."


def _highest_kl(candidate: Candidate) -> float:
    """Return the highest upper end of the candidate's confidence intervals for KL."""
    return max(scores.kl_interval[1] for scores in candidate.all_scores if scores.kl_interval)


def error_per_weight(layer: Layer) -> float:
    return layer.sensitivity**2 / layer.weights


def with_step(target: Target, step: str) -> Target:
    variant = f"{target.variant}+{step}" if target.variant else step
    return replace(target, variant=read_variant(variant))


def _with_precision_step(target: Target, step: str) -> Target:
    *earlier_steps, _ = (target.variant or "").split("+")
    return replace(target, variant="+".join([*earlier_steps, step]))


def is_half(target: Target) -> bool:
    return target.precision in _HALF_PRECISIONS or target.has_step("fp16")


def kept_layers_text(target: Target, count: int, all_layers: str) -> str:
    which = "the most sensitive" if count == 1 else f"the {count} most sensitive"
    precision = "8 bits" if target.has_step(*INT4) else "float"
    return f"It keeps {which} of {all_layers} in {precision}."


@dataclass
class Repairer:
    model: Model
    board: Leaderboard
    # This screens a target. It also takes a sentence that says what was changed.
    attempt: Callable[[Target, str], Candidate]
    rank: Callable[[Target], Ranking | None]
    is_convolutional: bool = False

    def choose(self, waiting: Sequence[Target]) -> Target:
        """Return the target to repair next."""
        # Clamping takes one attempt and costs no speed, so it may spare the longer repairs.
        for target in waiting:
            if self._overflows(target):
                return target
        return waiting[0]

    def repair(self, target: Target) -> None:
        """Try clamping, clipping outliers, better rounding and keeping layers, until one works."""
        if self._overflows(target):
            target = with_step(target, "clamped")
            constants = plural(self._overflowing_constants, "constant")
            change = f"It clamps {constants} that half precision cannot represent."
            if self._needs_no_more(self.attempt(target, change)):
                return
        if not self.board.limits:
            # No lower precision meets the default tolerance.
            return
        can_clip = target.has_step("int8-minmax") and not target.keep
        if can_clip and self._clip_outliers(target).status != "rejected":
            return
        if self.is_convolutional and target.has_step(*PLAIN_STATIC) and not target.keep:
            corrected = _with_precision_step(target, INT8_GPTQ)
            candidate = self.attempt(corrected, _CORRECTED)
            if candidate.speedup and candidate.status != "rejected":
                return
            if self.board.could_lead(candidate):
                target = corrected
        if self._can_keep_layers(target):
            self._keep_fewest_layers(target)

    def _needs_no_more(self, candidate: Candidate) -> bool:
        """Return whether the candidate passes, or a greater change would not be worth having."""
        return candidate.status != "rejected" or not self.board.could_lead(candidate)

    @cached_property
    def _overflowing_constants(self) -> int:
        return len(clamped_constants(self.model))

    def _overflows(self, target: Target) -> bool:
        return (
            is_half(target) and not target.has_step("clamped") and self._overflowing_constants > 0
        )

    def _clip_outliers(self, target: Target) -> Candidate:
        change = (
            "It clips outliers from each calibration range, so the other values are quantized "
            "more precisely."
        )
        return self.attempt(_with_precision_step(target, "int8-percentile"), change)

    def _can_keep_layers(self, target: Target) -> bool:
        return (variant_of(target) or "").endswith(PRECISION_STEPS)

    def _cost_is_by_weights(self) -> bool:
        """Return whether keeping a layer costs in proportion to the number of its weights."""
        return self.board.goal in ("size", "memory")

    def _keep_fewest_layers(self, target: Target) -> None:
        ranking = self.rank(target)
        if ranking is None:
            return
        layers = ranking.layers
        if self._cost_is_by_weights():
            layers = sorted(layers, key=error_per_weight, reverse=True)
        is_limited_by_kl_alone = self.board.limits.keys() == {"max_kl"}
        if is_limited_by_kl_alone and self.board[target].last_scores.kl_interval:
            self._interpolate_layer_count(target, layers)
        else:
            self._bisect_layer_count(target, layers)

    def _attempt_keeping(self, target: Target, layers: Sequence[Layer], count: int) -> Candidate:
        keep = "+".join(layer.names[0] for layer in layers[:count])
        change = kept_layers_text(target, count, f"its {len(layers)} layers")
        return self.attempt(replace(target, keep=keep), change)

    def _bisect_layer_count(self, target: Target, layers: Sequence[Layer]) -> None:
        """Double the number of kept layers until it is enough, and then bisect."""
        too_few = len(target.kept)
        enough = len(layers)
        while too_few + 1 < enough:
            if enough < len(layers):
                count = (too_few + enough) // 2
            else:
                count = min(max(2 * too_few, 1), enough - 1)
            candidate = self._attempt_keeping(target, layers, count)
            if candidate.speedup is None:
                return
            if self._needs_no_more(candidate):
                enough = count
            else:
                too_few = count

    def _interpolate_layer_count(self, target: Target, layers: Sequence[Layer]) -> None:
        """Estimate from each attempt's KL how many layers are enough.

        This works because the layers' divergences roughly add up.
        """
        max_kl = self.board.limits["max_kl"]
        # At index n, these hold the totals of the first n layers.
        errors = np.cumsum([0, *(layer.sensitivity**2 for layer in layers)])
        weights = np.cumsum([0, *(layer.weights for layer in layers)])
        negligible_weights = _NEGLIGIBLE_WEIGHT_SHARE * weights[-1]
        too_few = len(target.kept)
        kl_with_too_few = _highest_kl(self.board[target])
        enough = len(layers)
        kl_with_enough = 0.0
        while too_few + 1 < enough and weights[enough] - weights[too_few] > negligible_weights:
            kl_gap = max(kl_with_too_few - kl_with_enough, _MIN_KL_GAP)
            share = (kl_with_too_few - _AIMED_KL_SHARE * max_kl) / kl_gap
            error_to_remove = errors[too_few] + share * (errors[enough] - errors[too_few])
            estimate = np.searchsorted(errors, error_to_remove)
            count = int(np.clip(estimate, too_few + 1, enough - 1))
            candidate = self._attempt_keeping(target, layers, count)
            if not candidate.last_scores.kl_interval:
                return
            if candidate.status == "rejected":
                too_few = count
                kl_with_too_few = _highest_kl(candidate)
                if not self.board.could_lead(candidate):
                    return
            else:
                enough = count
                kl_with_enough = _highest_kl(candidate)
                if kl_with_enough > _SUFFICIENT_KL_SHARE * max_kl:
                    return


class DecoderRepairer(Repairer):
    """Repairs a language model that is timed as it generates, and judged on text."""

    def _can_keep_layers(self, target: Target) -> bool:
        # A 4-bit variant keeps layers in 8 bits, which is of no use if 8 bits fail throughout.
        if target.has_step(*INT4) and self._fails_in_8_bits(target):
            return False
        return super()._can_keep_layers(target)

    def _fails_in_8_bits(self, target: Target) -> bool:
        in_8_bits = replace(target, variant="int8-weights", keep=None, block=None, data=None)
        if in_8_bits not in self.board:
            return False
        # A candidate that was never evaluated has no scores, and shows nothing.
        return any(not scores.passes for scores in self.board[in_8_bits].all_scores)

    def _cost_is_by_weights(self) -> bool:
        # Each token reads every weight once, so time goes by the weights as size does.
        return True
