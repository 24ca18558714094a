"""The smallest change that brings a fast candidate back within the limit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpux_tui.base.text import plural
from gpux_tui.model.reading import Model
from gpux_tui.providers.targets import INT4, PRECISION_STEPS, Target, read_variant
from gpux_tui.providers.translation import variant_of
from gpux_tui.tune.board import Board
from gpux_tui.tune.result import Candidate
from gpux_tui.variants.clamping import clamped_constants
from gpux_tui.variants.recipes import Layer, Ranking

_HALF = ("fp16", "bf16")
_AIM, _NEAR = 0.98, 0.93  # shares of a limit on KL
_FEW_WEIGHTS = 0.01


def _highest_kl(candidate: Candidate) -> float:
    grades = filter(None, (candidate.grade, candidate.confirmation))
    return max(grade.kl_interval[1] for grade in grades if grade.kl_interval)


def _with_step(target: Target, step: str) -> Target:
    steps = filter(None, (target.variant, step))
    return replace(target, variant=read_variant("+".join(steps)))


@dataclass
class Repairer:
    model: Model
    board: Board
    attempt: Callable[[Target, str], Candidate]  # takes what was changed, in words
    rank: Callable[[Target], Ranking | None]
    decodes: bool = False  # If this is true, each token that is timed reads every weight once.

    def _is_over(self, tried: Candidate) -> bool:
        """It passes, or a greater change would not be worth having."""
        return tried.status != "rejected" or not self.board.could_lead(tried)

    @cached_property
    def _too_large(self) -> int:
        return len(clamped_constants(self.model))

    def _overflows(self, target: Target) -> bool:
        is_half = target.precision in _HALF or target.has_step("fp16")
        return is_half and not target.has_step("clamped") and self._too_large > 0

    def first_of(self, waiting: Sequence[Target]) -> Target:
        """Clamping takes one attempt and costs no speed, so it may spare the longer repairs."""
        return next(filter(self._overflows, waiting), waiting[0])

    def repair(self, target: Target) -> None:
        if self._overflows(target):
            target, count = _with_step(target, "clamped"), plural(self._too_large, "constant")
            change = f"It clamps {count} that half precision cannot represent."
            if self._is_over(self.attempt(target, change)):
                return
        if not self.board.limits:  # the default tolerance is one that no lower precision meets
            return
        if target.has_step("int8-minmax") and not target.keep:
            clipped = (target.variant or "").replace("minmax", "percentile")
            change = (
                "It clips outliers from each calibration range, so the other values are quantized "
                "more precisely."
            )
            if self.attempt(replace(target, variant=clipped), change).status != "rejected":
                return
        if (variant_of(target) or "").endswith(PRECISION_STEPS) and not self._fails_at_8(target):
            self._keep_fewest(target)

    def _fails_at_8(self, target: Target) -> bool:
        """Whether a language model in 4 bits would miss the limit even with every layer kept."""
        twin = replace(target, variant="int8-weights", keep=None, block=None, data=None)
        known = self.board[twin] if target.has_step(*INT4) and twin in self.board else None
        return bool(self.decodes and known and not known.last_scores.passes)

    def _order(self, ranking: Ranking) -> list[Layer]:
        """A language model's time, like its size, goes by the bytes of its weights."""
        if self.board.goal != "size" and not self.decodes:
            return ranking.layers
        return sorted(ranking.layers, key=lambda layer: -(layer.sensitivity**2) / layer.weights)

    def _keep_fewest(self, target: Target) -> None:
        """Twice as many of the worst layers each time, and then halving the gap."""
        if (ranking := self.rank(target)) is None:
            return
        first = self.board[target]
        layers = self._order(ranking)
        higher = "8 bits" if target.has_step(*INT4) else "float"

        def keeping(count: int) -> Candidate:
            keep = "+".join(layer.names[0] for layer in layers[:count])
            which = "the most sensitive" if count == 1 else f"the {count} most sensitive"
            change = f"It keeps {which} of its {len(layers)} layers in {higher}."
            return self.attempt(replace(target, keep=keep), change)

        fails, passes = len(target.kept), len(layers)
        if self.board.limits.keys() == {"max_kl"} and first.last_scores.kl_interval:
            self._keep_by_kl(layers, fails, _highest_kl(first), keeping)
            return
        while fails + 1 < passes:
            has_passed = passes < len(layers)
            count = (fails + passes) // 2 if has_passed else min(max(2 * fails, 1), passes - 1)
            if (tried := keeping(count)).speedup is None:
                return
            if self._is_over(tried):
                passes = count
            else:
                fails = count

    def _keep_by_kl(
        self,
        layers: Sequence[Layer],
        fails: int,
        too_high: float,
        keeping: Callable[[int], Candidate],
    ) -> None:
        """The layers' divergences about add up, so each attempt tells where the limit lies."""
        limit, passes, low_enough = self.board.limits["max_kl"], len(layers), 0.0
        damage = np.cumsum([0, *(layer.sensitivity**2 for layer in layers)])
        weights = np.cumsum([0, *(layer.weights for layer in layers)])
        while fails + 1 < passes and weights[passes] - weights[fails] > _FEW_WEIGHTS * weights[-1]:
            share = (too_high - _AIM * limit) / max(too_high - low_enough, 1e-12)
            wanted = damage[fails] + share * (damage[passes] - damage[fails])
            count = int(np.clip(np.searchsorted(damage, wanted), fails + 1, passes - 1))
            if not (tried := keeping(count)).last_scores.kl_interval:
                return
            if tried.status != "rejected":
                passes, low_enough = count, _highest_kl(tried)
            else:
                fails, too_high = count, _highest_kl(tried)
            if low_enough > _NEAR * limit or (fails == count and self._is_over(tried)):
                return
