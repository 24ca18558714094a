"""Searching an encoder and a decoder part by part, so that their costs add and do not multiply."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.model.reading import Model
from gpux_tui.providers.targets import PRECISION_STEPS, PartKeys, Target
from gpux_tui.tune.forms import form_of
from gpux_tui.tune.leaderboard import Leaderboard
from gpux_tui.tune.repair import error_per_weight, is_half, kept_layers_text, with_step
from gpux_tui.tune.result import Candidate
from gpux_tui.tune.search_space import Forms, SearchSpace
from gpux_tui.tune.traits import ModelTraits
from gpux_tui.variants.clamping import clamped_constants
from gpux_tui.variants.recipes import Layer, Ranking

# Each attempt at a repair leaves this share of a part's squared error. Smaller steps would find
# the fewest layers that pass, which on a few recordings are those that pass by luck.
_ERROR_SHARES_LEFT = (0.5, 0.2, 0.08, 0.02)
# In 8 bits too, small blocks cost little, and keep a few large activations from blurring the rest.
_FINE_BLOCKS = {"variant": "int8-weights", "block": 32}
_MIN_ROWS_FOR_INT4 = 20  # It mostly does harm, which fewer recordings may not show.


def _lowers_precision(target: Target) -> bool:
    return target.precision not in (None, "fp32") or target.has_step(*PRECISION_STEPS)


def _steps(keys: PartKeys) -> set[str]:
    return set(keys.variant.split("+")) if keys.variant else set()


def _with_variant_on_encoder(form: Target) -> Target:
    return replace(form, variant=None).with_part("encoder", variant=form.variant)


def _leading_parts(target: Target, leaders: Sequence[Target]) -> Target | None:
    """Return the form of the best leader that differs from the target only in its parts' keys."""

    def shared_keys(form: Target) -> Target:
        return replace(form, data=None, encoder=PartKeys(), decoder=PartKeys())

    for leader in map(form_of, leaders):
        if shared_keys(leader) == shared_keys(target):
            return leader
    return None


@dataclass
class PartsSearchSpace(SearchSpace):
    """Each form changes one part, and is tried with the other part as the leader has it."""

    # Noise makes a speech model say next to nothing, and a spoiled one says the same.
    has_real_inputs: bool = False
    row_count: int = 0  # Candidates are judged on this many rows of data.

    def notes(self) -> list[str]:
        if self.has_real_inputs:
            return []
        cause = "No lower precision was tried, since only recordings can show what it costs. "
        return [Advice(cause, "Give some with ", Setting.DATA, ".")]

    def on_top_of(self, form: Target, leaders: Sequence[Target]) -> Target:
        target = _leading_parts(form, leaders)
        if target is None or not form.part_settings:
            return form
        for part, keys in form.parts.items():
            # A part that has these steps already stays as it is, with any layers that it keeps.
            if not _steps(keys) <= _steps(target.parts[part]):
                target = target.with_part(part, **vars(keys))
        return replace(target, data=form.data or target.data)

    def _forms(self, plain: Target) -> Forms:
        forms = super()._forms(plain)
        if self.has_real_inputs:
            return forms
        return Forms([form for form in forms.first if not _lowers_precision(form)], [])

    def _with_blocks(self, plain: Target, part: str, **keys: object) -> Target:
        has_matmuls = ModelTraits.of(self.model.parts[part]).matmul_share > 0
        return plain.with_part(part, **keys) if has_matmuls else plain

    def _fine_encoder(self, plain: Target) -> Target:
        if self.options.goal == "size":
            return self._with_blocks(plain, "encoder", **_FINE_BLOCKS)
        if not self._should_quantize_matmuls:
            return plain
        return _with_variant_on_encoder(self._row_scaled_int8(plain))

    def _cpu_forms(self, plain: Target) -> Forms:
        # The encoder is bound by arithmetic, and each token reads all of the decoder's weights.
        encoder = self._fine_encoder(plain)
        decoder = self._with_blocks(plain, "decoder", **_FINE_BLOCKS)
        # If both pass together, the forms of one part add nothing, and so are not tried.
        first = [replace(encoder, decoder=decoder.decoder), decoder, encoder]
        if self._traits.can_fuse and self.options.goal != "size":
            first.append(plain.with_part("encoder", variant="fused"))
        # The encoder may have changed since the decoder was tried.
        later = [decoder]
        if self.row_count >= _MIN_ROWS_FOR_INT4:
            later.append(self._with_blocks(plain, "decoder", variant="int4"))
            if self.options.goal == "size":
                later.append(self._with_blocks(plain, "encoder", variant="int4"))
        return Forms(first, later)

    def _accelerator_forms(self, plain: Target) -> Forms:
        first, later = super()._accelerator_forms(plain)
        return Forms(
            [_with_variant_on_encoder(form) for form in first],
            [_with_variant_on_encoder(form) for form in later],
        )

    def _static_int8(self, plain: Target) -> list[Target]:
        # One range for all tokens spoils such an encoder.
        return []


def _layer_counts(layers: Sequence[Layer], kept_count: int) -> Iterator[int]:
    """Yield ever larger numbers of the first layers to keep, but never all of them."""
    errors = np.cumsum([layer.sensitivity**2 for layer in layers])
    for share_left in _ERROR_SHARES_LEFT:
        count = int(np.searchsorted(errors, (1 - share_left) * errors[-1])) + 1
        if kept_count < count < len(layers):
            kept_count = count
            yield count


@dataclass
class PartsRepairer:
    parts: Mapping[str, Model]
    board: Leaderboard
    attempt: Callable[[Target, str], Candidate]
    rank: Callable[[Target, str], Ranking | None]

    def choose(self, waiting: Sequence[Target]) -> Target:
        return waiting[0]

    def repair(self, target: Target) -> None:
        if is_half(target):
            self._clamp(target)
        if not self.board.limits:
            # No lower precision meets the default tolerance.
            return
        for part in self._suspects(target):
            if self._keep_layers(target, part):
                return

    def _clamp(self, target: Target) -> None:
        clamped = target
        for part, model in self.parts.items():
            if clamped_constants(model):
                variant = with_step(target.for_part(part), "clamped").variant
                clamped = clamped.with_part(part, variant=variant)
        if clamped != target:
            self.attempt(clamped, "It clamps the constants that half precision cannot represent.")

    def _suspects(self, target: Target) -> list[str]:
        """Return the quantized parts, but none that also passes in the leader."""
        leader = _leading_parts(target, self.board.leaders())
        suspects = []
        for part, keys in target.parts.items():
            is_cleared = leader is not None and leader.parts[part] == keys
            if (keys.variant or "").endswith(PRECISION_STEPS) and not is_cleared:
                suspects.append(part)
        return suspects

    def _keep_layers(self, target: Target, part: str) -> bool:
        """Keep ever more layers of a part, while that could lead. Return whether it passes."""
        ranking = self.rank(target, part)
        if ranking is None:
            return False
        # In both parts, the time of a layer goes by its weights.
        layers = sorted(ranking.layers, key=error_per_weight, reverse=True)
        own = target.for_part(part)
        for count in _layer_counts(layers, len(own.kept)):
            keep = "+".join(layer.names[0] for layer in layers[:count])
            change = kept_layers_text(own, count, f"its {part}'s {len(layers)} layers")
            candidate = self.attempt(target.with_part(part, keep=keep), change)
            if candidate.status != "rejected" or not self.board.could_lead(candidate):
                return candidate.status == "accepted"
        return False
