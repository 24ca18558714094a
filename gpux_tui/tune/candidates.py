"""The targets that a search tries, the most promising first."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from gpux_tui.engine.machine.hardware import Processor
from gpux_tui.model.analysis.cost import measure_cost
from gpux_tui.model.reading import Model
from gpux_tui.providers.catalogue import PROVIDERS, Provider
from gpux_tui.providers.machine import Machine
from gpux_tui.providers.targets import (
    BLOCK_WEIGHTS,
    CALIBRATED,
    CPU_TARGET,
    DYNAMIC_INT8,
    GPTQ,
    Target,
)
from gpux_tui.providers.translation import saturates_int8
from gpux_tui.tune.options import TuneOptions

# On a processor, Add and LayerNormalization are faster apart than the kernel that joins them.
NO_SKIP_LAYER_NORM = {"optimization.disable_specified_optimizers": "SkipLayerNormFusion"}
_OPTIONS = {
    "cuda": [{"prefer_nhwc": "1"}],
    "coreml": [{"MLComputeUnits": "CPUAndGPU"}, {"MLComputeUnits": "CPUAndNeuralEngine"}],
    "openvino": [{"PERFORMANCE_HINT": "LATENCY"}],
}
_CONVOLUTIONS = ("Conv", "ConvTranspose")
_PRODUCTS = ("Attention", "Gemm", "LSTM", "MatMul")
_WORTH_QUANTIZING = 0.05  # of a model's arithmetic
TargetSettings = dict[str, Any]


@dataclass(frozen=True)
class Traits:
    """What decides which forms suit a model. The shares are of its arithmetic."""

    ops: dict[str, int]
    convolution_share: float
    product_share: float
    calibration: (
        TargetSettings | None
    )  # what a static variant adds to its target, if there can be one
    generates: bool = False

    @classmethod
    def of(cls, model: Model, calibration: TargetSettings | None, generates: bool = False) -> Self:
        by_op, ops = measure_cost(model.inlined).by_op, model.inlined.ops
        work = [
            sum(max(by_op[op].macs, 1) for op in kind if op in by_op)
            for kind in (_CONVOLUTIONS, _PRODUCTS)
        ]
        if any("Quantize" in op or op.startswith(("QLinear", "MatMulNBits")) for op in ops):
            work = [0, 0]
        shares = work[0] / (sum(work) or 1), work[1] / (sum(work) or 1)
        return cls(ops, *shares, calibration, generates)

    @property
    def can_fuse(self) -> bool:
        has_softmax = "Softmax" in self.ops and self.ops.get("MatMul", 0) >= 4
        return has_softmax or ("Attention" in self.ops and self.ops.get("MatMul", 0) >= 3)

    @property
    def is_convolutional(self) -> bool:
        return self.convolution_share > self.product_share

    def static(self, provider: Provider) -> list[TargetSettings]:
        way = provider.precisions.get("int8")
        if not way or self.calibration is None or not self.convolution_share + self.product_share:
            return []
        folded = "optimized+" * ("BatchNormalization" in self.ops)  # into the convolution before it
        switch = {"precision": "int8"} if way.options else {}
        steps = ["int8-minmax", *["int8-percentile"] * self.is_convolutional]
        return [{"variant": folded + step, **switch, **self.calibration} for step in steps]


def _variants(*names: str) -> list[TargetSettings]:
    return [{"variant": name} for name in names]


def _cpu_forms(
    traits: Traits, goal: str, cpu: Processor
) -> tuple[list[TargetSettings], list[TargetSettings]]:
    """Those to try first, and those that are worth the time that is left."""
    steps = ["int8-narrow", "int8"] if saturates_int8(CPU_TARGET, cpu) else ["int8"]
    least = 0 if goal == "size" else _WORTH_QUANTIZING
    dynamic, blocks, static = [], [], traits.static(PROVIDERS["cpu"])
    if traits.product_share > least:
        fusing = ("fused+", "") if traits.can_fuse else ("",)
        dynamic = _variants(*(start + step for start in fusing for step in steps))
        if traits.ops.keys() & {"MatMul", "Gemm"}:
            blocks = _variants("int8-weights", "int4")  # fused attention would stay in float
    fused = _variants("fused") * traits.can_fuse
    if goal == "size":
        first = static[:1] if traits.is_convolutional else blocks[::-1]
        return first, [*blocks, *dynamic[:1], *static, *_variants("fp16")]
    if traits.is_convolutional:
        return static[:1] or dynamic[:1], [*static, *dynamic]
    return dynamic[:1], [*dynamic[1:], *static, *blocks, *fused]


def _other_forms(
    traits: Traits, provider: Provider, goal: str
) -> tuple[list[TargetSettings], list[TargetSettings]]:
    is_default = {"fp32"} if provider.name == "openvino" else set()
    named = (each for each in ("bf16", "fp16", "fp32", "fp8") if each not in is_default)
    precisions: list[TargetSettings] = [
        {"precision": each} for each in named if each in provider.precisions
    ]
    if traits.can_fuse and not provider.compiles:
        precisions.insert(0, {"variant": "fused", "precision": "fp16"})
    static = traits.static(provider)
    if traits.is_convolutional or goal == "size":
        return [*static[:1], *precisions[:1]], [*static, *precisions]
    return precisions[:1], [*static, *precisions[1:]]


def _decoder_forms(
    traits: Traits, provider: Provider, goal: str
) -> tuple[list[TargetSettings], list[TargetSettings]]:
    """Each token reads every weight once, so the smallest weights are mostly the fastest too."""
    if not traits.product_share:
        return [], []
    gptq = {"variant": GPTQ, **(traits.calibration or {})}
    blocks = [*_variants("int8-weights", "int4"), gptq]
    others = [gptq | {"block": size} for size in (64, 128)]
    if provider.name == "cpu":
        return blocks, [*_variants("int8") * (goal != "size"), *others]
    halves = [{"precision": each} for each in ("fp16", "bf16") if each in provider.precisions]
    return halves[:1], [*blocks, *halves[1:]]


def model_candidates(
    traits: Traits, machine: Machine, options: TuneOptions, cpu: Processor
) -> list[list[Target]]:
    """Two stages. In each, every ready provider's first form, then each one's second, and so on."""
    stages: list[list[tuple[int, Target]]] = [[], []]
    for state in machine.auto_order(options.env):
        if traits.generates:
            first, later = _decoder_forms(traits, PROVIDERS[state.name], options.goal)
        elif state.name == "cpu":
            first, later = _cpu_forms(traits, options.goal, cpu)
        else:
            first, later = _other_forms(traits, PROVIDERS[state.name], options.goal)
        first = [{}, *first, *_variants("fixed") * options.fixed]
        for stage, forms in zip(stages, (first, later), strict=True):
            stage += [
                (rank, Target(state.name, options.env, **keys)) for rank, keys in enumerate(forms)
            ]
    return [[target for _, target in sorted(stage, key=lambda pair: pair[0])] for stage in stages]


def form_of(target: Target) -> Target:
    """Without its settings, which change its speed and hardly its answers."""
    return replace(target, threads=None, streams=None, cuda_graph=None, options={})


def kind_of(target: Target) -> object:
    """The same for targets that one tool makes and one provider loads."""
    if target.has_step(GPTQ):  # its rounding is slow, and serves every choice of kept layers
        return target.provider, GPTQ, bool(target.keep)
    tools = (DYNAMIC_INT8, CALIBRATED, BLOCK_WEIGHTS)
    return target.provider, next(
        (steps for steps in tools if target.has_step(*steps)), target.variant
    )


def setting_candidates(
    leader: Target, traits: Traits, options: TuneOptions, cpu: Processor
) -> Iterator[Target]:
    """A leader with other options, threads and streams."""
    provider, cores = PROVIDERS[leader.provider], cpu.usable_cores
    has_layer_norm = "LayerNormalization" in traits.ops or {"ReduceMean", "Sqrt"} <= {*traits.ops}
    if provider.name == "cpu" and has_layer_norm:
        yield replace(leader, options=NO_SKIP_LAYER_NORM)
    for chosen in _OPTIONS.get(leader.provider, ()):
        yield replace(leader, options=chosen)
    on_processor = provider.device_memory == "cpu"
    counts = sorted({1, cores // 4, cores // 2} - {0, cores}, reverse=True) if on_processor else []
    if options.goal == "throughput" and not (provider.one_run_at_a_time or traits.generates):
        yield from (replace(leader, threads=n, streams=cores // n) for n in counts)
        yield replace(leader, streams=2)
    else:
        yield from (replace(leader, threads=n) for n in counts)
    if options.fixed and leader.variant and not leader.has_step("fixed"):
        yield replace(leader, variant=f"fixed+{leader.variant}")
    if options.fixed and "cuda_graph" in provider.keys:
        yield replace(leader, cuda_graph=True)
