"""The targets that a search tries, the most promising first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.bench.goals import GOALS
from gpux_tui.engine.machine.hardware import Processor
from gpux_tui.model.reading import Model
from gpux_tui.providers.catalogue import PROVIDERS, Provider
from gpux_tui.providers.machine import Machine
from gpux_tui.providers.probe import ProviderState
from gpux_tui.providers.targets import CPU_TARGET, GPTQ, INT8_GPTQ, INT8_ROWS, ROWS_GPTQ, Target
from gpux_tui.providers.translation import saturates_int8
from gpux_tui.session.attention import needs_half
from gpux_tui.tune.options import TuneOptions
from gpux_tui.tune.traits import ModelTraits

# On a processor, Add and LayerNormalization are faster apart than the kernel that joins them.
NO_SKIP_LAYER_NORM = {"optimization.disable_specified_optimizers": "SkipLayerNormFusion"}
_PROVIDER_OPTIONS = {
    "cuda": [{"prefer_nhwc": "1"}],
    "coreml": [{"MLComputeUnits": "CPUAndGPU"}, {"MLComputeUnits": "CPUAndNeuralEngine"}],
    "openvino": [{"PERFORMANCE_HINT": "LATENCY"}],
}
_LEAN_OPTIONS = {
    # Packing makes a second copy of each weight while a model loads.
    "cpu": [{"session.disable_prepacking": "1"}],
    "cuda": [{"arena_extend_strategy": "kSameAsRequested"}],
}
# Quantizing a smaller share of a model's arithmetic would not make it faster.
_MIN_MATMUL_SHARE = 0.05
_LARGER_BLOCKS = (64, 128)


class Forms(NamedTuple):
    """One provider's forms: those to try first, and those to try if there is time left."""

    first: list[Target]
    later: list[Target]


def _with_variants(plain: Target, *names: str) -> list[Target]:
    return [replace(plain, variant=name) for name in names]


def _with_precisions(plain: Target, *names: str) -> list[Target]:
    """Return the target in each of these precisions that its provider has."""
    supported = PROVIDERS[plain.provider].precisions
    return [replace(plain, precision=name) for name in names if name in supported]


def _promise(state: ProviderState) -> int:
    """Put accelerators first, and CPU before the other providers that run on the processor."""
    if state.name == "cpu":
        return 1
    return 2 if PROVIDERS[state.name].device_memory == "cpu" else 0


def _interleaved(lists: Sequence[Sequence[Target]]) -> list[Target]:
    """Return the first target of each list, then the second of each, and so on."""
    targets = []
    for group in zip_longest(*lists):
        targets += [target for target in group if target is not None]
    return targets


@dataclass
class SearchSpace:
    """The forms and settings that suit a model, a goal and a processor."""

    model: Model
    options: TuneOptions
    cpu: Processor
    can_calibrate: bool = False
    calibration_data: str | None = None  # If this is None, the project has calibration inputs.
    is_hurried: bool = False  # The budget is short for this model, so quick variants come first.
    needs_corrected_int8: bool = False
    needs_row_scales: bool = False

    @cached_property
    def _traits(self) -> ModelTraits:
        return ModelTraits.of(self.model)

    @property
    def is_convolutional(self) -> bool:
        return self._traits.is_convolutional

    def notes(self) -> list[str]:
        """Return what a user should know of the forms that are left out."""
        if self.can_calibrate:
            return []
        needs = Advice(Setting.DATA, " or ", Setting.CALIBRATION)
        return [Advice("Static int8 was not tried; it needs ", needs, ".")]

    def on_top_of(self, form: Target, leaders: Sequence[Target]) -> Target:
        """Return the target that tries a form, when these lead."""
        return form

    def stages(self, machine: Machine) -> list[list[Target]]:
        """Return two stages of forms. In each, the ready providers take turns."""
        first_stage = []
        later_stage = []
        for state in sorted(machine.auto_order(self.options.env), key=_promise):
            plain = Target(state.name, self.options.env)
            forms = self._forms(plain)
            # The original is on CPU already, so that provider's first turn goes to its variant.
            first = [] if state.name == "cpu" else [plain]
            # The goal's likeliest setting costs no accuracy, and needs no variant to be made.
            first += GOALS[self.options.timed_by].variations_of(plain)[:1]
            # Another size needs no variant either.
            first += [replace(plain, size=size) for size in self.options.sizes]
            first += forms.first
            if self.options.fixed:
                first.append(replace(plain, variant="fixed"))
            for size in self.options.sizes:
                first += [replace(form, size=size) for form in forms.first]
            first_stage.append(self._without_duplicate(first, plain))
            later_stage.append(self._without_duplicate(forms.later, plain))
        return [_interleaved(first_stage), _interleaved(later_stage)]

    def _without_duplicate(self, targets: list[Target], plain: Target) -> list[Target]:
        """Leave out precision=fp16 where the provider runs this model in float16 anyway."""
        if not needs_half(self.model, plain):
            return targets
        duplicate = replace(plain, precision="fp16")
        return [target for target in targets if target != duplicate]

    def _forms(self, plain: Target) -> Forms:
        if plain.provider == "cpu":
            return self._cpu_forms(plain)
        return self._accelerator_forms(plain)

    def _cpu_forms(self, plain: Target) -> Forms:
        static = self._static_int8(plain)
        dynamic = self._dynamic_int8(plain)
        blocks = self._block_weights(plain)
        if self.options.goal == "size":
            later = [*blocks, *dynamic[:1], *static, replace(plain, variant="fp16")]
            if self._traits.is_convolutional:
                return Forms(static[:1], later)
            smallest_first = blocks[::-1]
            return Forms(smallest_first, later)
        if self._traits.is_convolutional:
            return Forms(static[:1] or dynamic[:1], [*static, *dynamic])
        later = [*dynamic[1:], *static, *blocks]
        if self._traits.can_fuse:
            later.append(replace(plain, variant="fused"))
        return Forms(dynamic[:1], later)

    def _accelerator_forms(self, plain: Target) -> Forms:
        if plain.provider == "openvino":
            # It runs in fp32 by default.
            precisions = _with_precisions(plain, "bf16", "fp16", "fp8")
        else:
            precisions = _with_precisions(plain, "bf16", "fp16", "fp32", "fp8")
        if self._traits.can_fuse and not PROVIDERS[plain.provider].compiles:
            precisions.insert(0, replace(plain, variant="fused", precision="fp16"))
        static = self._static_int8(plain)
        if self._traits.is_convolutional or self.options.goal == "size":
            return Forms([*static[:1], *precisions[:1]], [*static, *precisions])
        return Forms(precisions[:1], [*static, *precisions[1:]])

    def _static_int8(self, plain: Target) -> list[Target]:
        int8 = PROVIDERS[plain.provider].precisions.get("int8")
        if not (int8 and self.can_calibrate and self._traits.can_quantize):
            return []
        if not self._traits.is_convolutional:
            variants = ["int8-minmax"]
        elif self.needs_corrected_int8:
            # The plain forms are hardly faster, and one of them might pass by luck.
            variants = [INT8_GPTQ]
        else:
            variants = ["int8-minmax", "int8-percentile"]
        if "BatchNormalization" in self._traits.ops:
            # This step folds each of them into the convolution before it.
            variants = [f"optimized+{variant}" for variant in variants]
        calibrated = replace(plain, data=self.calibration_data)
        if int8.options:
            # The provider has its own switch for int8.
            calibrated = replace(calibrated, precision="int8")
        return _with_variants(calibrated, *variants)

    @property
    def _should_quantize_matmuls(self) -> bool:
        min_share = 0 if self.options.goal == "size" else _MIN_MATMUL_SHARE
        return self._traits.matmul_share > min_share

    def _row_scaled_int8(self, plain: Target) -> Target:
        fusing = "fused+" if self._traits.can_fuse else ""
        if not self.can_calibrate:
            return replace(plain, variant=fusing + INT8_ROWS)
        # It is no slower than the plain form, which could therefore only pass in its place by luck.
        return replace(plain, variant=fusing + ROWS_GPTQ, data=self.calibration_data)

    def _dynamic_int8(self, plain: Target) -> list[Target]:
        if not self._should_quantize_matmuls:
            return []
        if self.needs_row_scales:
            return [self._row_scaled_int8(plain)]
        variants = ["int8-narrow", "int8"] if saturates_int8(CPU_TARGET, self.cpu) else ["int8"]
        if self._traits.can_fuse:
            fused = [f"fused+{variant}" for variant in variants]
            if self.is_hurried:
                variants = [variants[0], *fused, *variants[1:]]
            else:
                variants = [*fused, *variants]
        return _with_variants(plain, *variants)

    def _block_weights(self, plain: Target) -> list[Target]:
        has_matmuls = "MatMul" in self._traits.ops or "Gemm" in self._traits.ops
        if not (has_matmuls and self._should_quantize_matmuls):
            return []
        # These are not fused, since fused attention would stay in float.
        return _with_variants(plain, "int8-weights", "int4")

    def with_other_settings(self, leader: Target) -> Iterator[Target]:
        """Yield a leader with one change at a time to its options, threads, streams or shapes."""
        provider = PROVIDERS[leader.provider]
        yield from GOALS[self.options.timed_by].variations_of(leader)
        for options in self._options_of(provider):
            yield replace(leader, options=options)
        yield from self._with_other_threads(leader, provider)
        if not self.options.fixed:
            return
        if leader.variant and not leader.has_step("fixed"):
            yield replace(leader, variant=f"fixed+{leader.variant}")
        if "cuda_graph" in provider.keys:
            yield replace(leader, cuda_graph=True)

    def _options_of(self, provider: Provider) -> list[dict[str, str]]:
        if self.options.goal == "memory":
            return _LEAN_OPTIONS.get(provider.name, [])
        if provider.name == "cpu" and self._traits.has_layer_norm:
            return [NO_SKIP_LAYER_NORM]
        return _PROVIDER_OPTIONS.get(provider.name, [])

    def _with_other_threads(self, leader: Target, provider: Provider) -> Iterator[Target]:
        cores = self.cpu.usable_cores
        thread_counts = []
        if provider.device_memory == "cpu":
            thread_counts = sorted({1, cores // 4, cores // 2} - {0, cores}, reverse=True)
        if self.options.goal == "throughput" and self._can_use_streams(provider):
            for threads in thread_counts:
                yield replace(leader, threads=threads, streams=cores // threads)
            yield replace(leader, streams=2)
        else:
            for threads in thread_counts:
                yield replace(leader, threads=threads)

    def _can_use_streams(self, provider: Provider) -> bool:
        return not provider.one_run_at_a_time


class DecoderSearchSpace(SearchSpace):
    """Each token reads every weight once, so the smallest weights are mostly the fastest too."""

    def _forms(self, plain: Target) -> Forms:
        if not self._traits.matmul_share:
            return Forms([], [])
        gptq = replace(plain, variant=GPTQ, data=self.calibration_data)
        blocks = [*_with_variants(plain, "int8-weights", "int4"), gptq]
        if plain.provider != "cpu":
            halves = _with_precisions(plain, "fp16", "bf16")
            return Forms(halves[:1], [*blocks, *halves[1:]])
        later = [replace(gptq, block=size) for size in _LARGER_BLOCKS]
        if self.options.goal != "size":
            later.insert(0, replace(plain, variant="int8"))
        return Forms(blocks, later)

    def _can_use_streams(self, provider: Provider) -> bool:
        # A session generates one step at a time.
        return False
