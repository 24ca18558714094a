"""The smallest change that brings a fast candidate back within the limit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gpux_tui.base.text import plural
from gpux_tui.model.reading import Model
from gpux_tui.providers.targets import PRECISION_STEPS, Target, read_variant
from gpux_tui.providers.translation import variant_of
from gpux_tui.tune.result import Candidate
from gpux_tui.variants.clamping import clamped_constants
from gpux_tui.variants.recipes import Layer, Ranking

_HALF = ("fp16", "bf16")


def _with_step(target: Target, step: str) -> Target:
    steps = filter(None, (target.variant, step))
    return replace(target, variant=read_variant("+".join(steps)))


@dataclass
class Repairer:
    model: Model
    goal: str
    has_limit: bool  # the default tolerance is one that no lower precision meets
    attempt: Callable[[Target, str], Candidate]  # takes what was changed, in words
    rank: Callable[[Target], Ranking | None]
    could_lead: Callable[[Candidate], bool]

    def _is_over(self, tried: Candidate) -> bool:
        """It passes, or a greater change would not be worth having."""
        return tried.status != "rejected" or not self.could_lead(tried)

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
            change = f"It clamps {count} that half precision cannot hold."
            if self._is_over(self.attempt(target, change)):
                return
        if not self.has_limit:
            return
        if target.has_step("int8-minmax") and not target.keep:
            clipped = (target.variant or "").replace("minmax", "percentile")
            change = "It leaves the rarest values out of each range, so that the rest are finer."
            if self.attempt(replace(target, variant=clipped), change).status != "rejected":
                return
        if (variant_of(target) or "").endswith(PRECISION_STEPS):
            self._keep_fewest(target)

    def _order(self, ranking: Ranking) -> list[Layer]:
        if self.goal != "size":
            return ranking.layers
        return sorted(ranking.layers, key=lambda layer: -(layer.sensitivity**2) / layer.weights)

    def _keep_fewest(self, target: Target) -> None:
        """Twice as many of the worst layers each time, and then halving the gap."""
        if (ranking := self.rank(target)) is None:
            return
        layers = self._order(ranking)
        higher = "8 bits" if target.has_step("int4") else "float"

        def keeping(count: int) -> Candidate:
            keep = "+".join(layer.names[0] for layer in layers[:count])
            which = "the most sensitive" if count == 1 else f"the {count} most sensitive"
            change = f"It keeps {which} of its {len(layers)} layers in {higher}."
            return self.attempt(replace(target, keep=keep), change)

        fails, passes = len(target.kept), len(layers)
        while fails + 1 < passes:
            has_passed = passes < len(layers)
            count = (fails + passes) // 2 if has_passed else min(max(2 * fails, 1), passes - 1)
            if (tried := keeping(count)).speedup is None:
                return
            if self._is_over(tried):
                passes = count
            else:
                fails = count
