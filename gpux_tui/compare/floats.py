"""Comparing a floating-point tensor with the reference's."""

import math
from functools import cached_property

import numpy as np

from gpux_tui.base.text import plural
from gpux_tui.compare.classes import changed_top_classes, count_changed_class_numbers, holds_scores
from gpux_tui.compare.informative import has_one_value_per_item, is_informative
from gpux_tui.compare.rounding import rounding_of
from gpux_tui.compare.scales import find_scales, same_values
from gpux_tui.compare.similarity import similarity
from gpux_tui.config.schema import Tolerance


class FloatComparison:
    """Two tensors of one shape, which is not empty. A figure that does not apply is None."""

    def __init__(
        self,
        name: str,
        actual: np.ndarray,
        expected: np.ndarray,
        dtype: str,
        arithmetic: str | None,
        label_count: int | None,
    ) -> None:
        self._expected_as_given = expected
        self._actual = np.atleast_1d(actual).astype(np.float64)
        self._expected = np.atleast_1d(expected).astype(np.float64)
        self._scales = find_scales(self._expected)
        self._holds_scores = holds_scores(name, self._expected, self._scales, label_count)
        self._rounding = rounding_of(dtype, arithmetic)
        # Which values can be told apart is up to the reference alone.
        self._reference_rounding = rounding_of(dtype)

        self._is_same = same_values(self._actual, self._expected, self._scales)
        self._is_finite = np.isfinite(self._actual) & np.isfinite(self._expected)
        self._magnitudes = np.where(self._is_finite, np.abs(self._expected), 0)
        self._error = np.zeros_like(self._actual)
        is_changed = self._is_finite & ~self._is_same
        np.subtract(self._actual, self._expected, out=self._error, where=is_changed)
        np.abs(self._error, out=self._error)

    @property
    def is_informative(self) -> bool:
        live = self._scales.live
        if not live.any():
            return False
        is_constant = bool(live.all()) and self._reference_rounding.is_flat(self._scales)
        return is_informative(self._expected_as_given, is_constant)

    @property
    def matched_inf_count(self) -> int:
        return int((np.isinf(self._actual) & self._is_same).sum())

    @property
    def max_abs_error(self) -> float | None:
        if not self._is_finite.any():
            return None
        return float(self._error.max())

    @property
    def max_rel_error(self) -> float | None:
        if not self._is_finite.any():
            return None
        relative = self._error / np.maximum(self._magnitudes, self._rounding.atol(self._scales))
        return float(relative.max())

    @property
    def top1_agreement(self) -> float | None:
        is_table = self._expected.ndim == 2 and self._expected.shape[1] > 1
        if self._holds_scores != "yes" and not is_table:
            return None
        return float(np.mean(self._actual.argmax(-1) == self._expected.argmax(-1)))

    @cached_property
    def cosine(self) -> float | None:
        noise = self._reference_rounding.min_atol(self._scales)
        if has_one_value_per_item(self._expected_as_given) or self._scales.largest <= noise:
            return None
        is_noise = self._is_same | (self._is_finite & (self._error <= noise))
        if is_noise.all():
            return 1.0
        denoised = np.where(is_noise, self._expected, self._actual)
        resolution = self._reference_rounding.resolution
        are_scores = self._holds_scores == "yes"
        return similarity(denoised, self._expected, self._scales, resolution, are_scores)

    def _allowed_error(self, tolerance: Tolerance, rounding_error: np.ndarray) -> np.ndarray:
        if tolerance.rtol is not None or tolerance.atol is not None:
            rtol = self._rounding.rtol if tolerance.rtol is None else tolerance.rtol
            atol = self._rounding.atol(self._scales) if tolerance.atol is None else tolerance.atol
            return np.asarray(atol + rtol * self._magnitudes)
        if tolerance.min_cosine is None or self.cosine is None:
            return rounding_error
        # The cosine leaves masks out. They may move as far as a unit vector does at that cosine.
        distance = math.sqrt(2 - 2 * tolerance.min_cosine)
        return np.where(self._scales.live, np.inf, distance * self._magnitudes)

    def _describe_error(self, tolerance: Tolerance) -> str:
        text = f"is off by up to {self.max_abs_error:.3g}"
        if self.cosine is not None:
            return f"{text} (cosine {self.cosine:.6f})"
        if tolerance.min_cosine is not None:
            return f"{text} (it has no cosine, so rtol and atol apply)"
        return text

    def _describe_changed_classes(self, rounding_error: np.ndarray) -> str | None:
        changed_numbers = count_changed_class_numbers(self._actual, self._expected)
        if changed_numbers:
            return f"has a different class number in {plural(changed_numbers, 'row')}"
        is_changed = changed_top_classes(
            self._actual, self._expected, self._scales, self._holds_scores, rounding_error
        )
        if not is_changed.any():
            return None
        rows = f" in {is_changed.sum()} of {is_changed.size} rows" if is_changed.size > 1 else ""
        return f"has a different top class{rows}, and it was not a near tie"

    def describe_difference(self, tolerance: Tolerance) -> str | None:
        """Say how the tensors differ, in words that follow the name. Return None if they match.

        The caller must have ruled out a NaN or an unexpected Inf in the actual tensor.
        """
        if self._is_same.all():
            return None
        if not (self._is_finite | self._is_same).all():
            return "is finite where the reference is not"
        min_cosine = tolerance.min_cosine
        if min_cosine is not None and self.cosine is not None and self.cosine < min_cosine:
            return f"has cosine {self.cosine:.6f}, below {min_cosine}"
        rounding_error = self._rounding.allowed_error(self._magnitudes, self._scales)
        if (self._error > self._allowed_error(tolerance, rounding_error)).any():
            return self._describe_error(tolerance)
        return self._describe_changed_classes(rounding_error)
