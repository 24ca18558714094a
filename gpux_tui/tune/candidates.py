"""The targets that a search tries, the most promising first."""

from collections.abc import Iterator
from dataclasses import replace

from gpux_tui.project.opening import Project
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.hardware import usable_cores
from gpux_tui.providers.machine import Machine
from gpux_tui.providers.targets import CALIBRATED, Target

_OPTIONS = {
    "cuda": [{"prefer_nhwc": "1"}],
    "coreml": [{"MLComputeUnits": "CPUAndGPU"}, {"MLComputeUnits": "CPUAndNeuralEngine"}],
    "openvino": [{"PERFORMANCE_HINT": "LATENCY"}],
}


def model_candidates(project: Project, machine: Machine, fixed: bool) -> list[Target]:
    """Each ready provider with each precision and variant that suits it and the model."""
    ops = project.model.ops
    is_transformer = "Softmax" in ops and ops.get("MatMul", 0) >= 6
    has_products = bool(ops.keys() & {"MatMul", "Gemm", "Attention", "LSTM"})
    is_quantized = any("Quantize" in op or op.startswith(("QLinear", "MatMulNBits")) for op in ops)
    calibrated = CALIBRATED if project.config.runtime.calibration and not is_quantized else ()

    def forms(name: str) -> Iterator[dict[str, str]]:
        provider = PROVIDERS[name]
        yield {}
        fusings = ("", "fused+") if is_transformer and not provider.compiles else ("",)
        if name == "cpu" and has_products and not is_quantized:
            yield from ({"variant": f + step} for step in ("int8", "int8-narrow") for f in fusings)
        for precision in ("bf16", "fp16", "fp32", "fp8"):
            if (
                name != "cpu"
                and precision in provider.precisions
                and (name, precision) != ("openvino", "fp32")
            ):
                yield {"precision": precision}
        if "int8" in provider.precisions:
            switch = {"precision": "int8"} if provider.precisions["int8"].options else {}
            yield from ({"variant": step, **switch} for step in calibrated)
        if "fused+" in fusings:
            yield (
                {"variant": "fused"} if name == "cpu" else {"variant": "fused", "precision": "fp16"}
            )
        if fixed:
            yield {"variant": "fixed"}

    names = [state.name for state in machine.auto_order()]
    ranked = [
        (rank, Target(name, keys=keys)) for name in names for rank, keys in enumerate(forms(name))
    ]
    return [target for _, target in sorted(ranked, key=lambda pair: pair[0])]


def setting_candidates(leader: Target, goal: str, fixed: bool) -> Iterator[Target]:
    """A leader with other threads, streams and options."""
    provider, cores = PROVIDERS[leader.provider], usable_cores()
    on_processor = provider.device_memory == "cpu"
    counts = sorted({1, cores // 4, cores // 2} - {0, cores}, reverse=True) if on_processor else []
    if goal == "throughput" and not provider.one_run_at_a_time:
        yield from (leader.with_keys(threads=n, streams=cores // n) for n in counts)
        yield leader.with_keys(streams=2)
    else:
        yield from (leader.with_keys(threads=n) for n in counts)
    for options in _OPTIONS.get(leader.provider, ()):
        yield replace(leader, options=options)
    variant = leader.keys.get("variant", "")
    if fixed and variant and "fixed" not in variant:
        yield leader.with_keys(variant=f"fixed+{variant}")
    if fixed and "cuda_graph" in provider.keys:
        yield leader.with_keys(cuda_graph="true")
