"""Checks of a config against the providers and this machine.

None of them gives an error, since the file may be meant for another machine.
"""

from dataclasses import replace

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import format_size, parse_size
from gpux_tui.config.diagnostics import KeyPath
from gpux_tui.config.document import Document
from gpux_tui.config.no_effect import report_no_effect
from gpux_tui.config.resolve import configured_target
from gpux_tui.config.schema import Config
from gpux_tui.engine.machine.hardware import read_hardware, read_processor, usable_cores
from gpux_tui.providers.catalogue import PROVIDERS, Provider
from gpux_tui.providers.machine import Machine
from gpux_tui.providers.targets import AUTO, CALIBRATED, NEEDS_INPUTS, Target, parse_target
from gpux_tui.providers.translation import (
    check_each_part,
    check_target,
    emulated_precision,
    variant_of,
)
from gpux_tui.tasks.catalogue import task_entry

_GPU = ("runtime", "gpu")
_BACKEND = (*_GPU, "backend")
_TARGETS = ("benchmark", "targets")
_TENSORRT = ("runtime", "tensorrt")


def check_machine(document: Document, config: Config, machine: Machine | None) -> None:
    """Check the config's targets. Without a probed machine, their readiness is not checked."""
    target = configured_target(config.runtime.gpu)
    if not _runs_remotely(target, machine):
        _check_threads(document, config.runtime.gpu.threads)
        _check_memory(document, config.runtime.gpu.memory)
    _check_benchmark_targets(document, config)
    _check_runs_code(document, _BACKEND, target, "Pass --provider torch to run and serve.")
    if machine:
        _check_readiness(document, config, target, machine)
    if provider := _provider_of(target, machine):
        _check_settings(document, config, target, provider)
        _check_part_settings(document, config, target, provider)
        _check_options(document, target, provider)
        _check_unused_keys(document, config, target, provider)
        _check_precision(document, config, target, provider)


def _runs_remotely(target: Target, machine: Machine | None) -> bool:
    if machine is None:
        return False
    return any(report.host and report.env == target.env for report in machine.reports)


def _provider_of(target: Target, machine: Machine | None) -> Provider | None:
    """Return the provider that would run the target, or None if that is not known."""
    if target.provider != AUTO:
        return PROVIDERS[target.provider]
    if machine is None:
        return None
    candidates = machine.auto_order(target.env)
    return PROVIDERS[candidates[0].name] if candidates else None


def _check_threads(document: Document, threads: int | None) -> None:
    if threads and threads > usable_cores():
        cause = f"{threads} threads are more than the {usable_cores()} usable cores."
        document.report("warning", "threads", (*_GPU, "threads"), cause, "Use at most that many.")


def _check_memory(document: Document, memory: str | None) -> None:
    if not memory:
        return
    hardware = read_hardware()
    gpu_bytes = max((gpu.memory_bytes or 0 for gpu in hardware.gpus), default=0)
    available_bytes = gpu_bytes or hardware.memory_bytes
    if parse_size(memory) > available_bytes:
        device = "GPU" if gpu_bytes else "machine"
        cause = f"{memory} is more than the {format_size(available_bytes)} of this {device}."
        document.report("warning", "memory", (*_GPU, "memory"), cause, "Lower it.")


def _check_benchmark_targets(document: Document, config: Config) -> None:
    for index, text in enumerate(config.benchmark.targets):
        target = parse_target(text)
        path = (*_TARGETS, index)
        _check_runs_code(document, path, target, "Run gpux bench or eval with --trust.")
        if target.provider == AUTO:
            continue
        try:
            check_each_part(target)
        except GpuxError as error:
            document.report("warning", "unsupported", path, error.cause, error.remedy)


def _check_runs_code(document: Document, path: KeyPath, target: Target, remedy: str) -> None:
    if target.provider == "torch":
        cause = "A .pt2 file can run code as it loads, so it is loaded only when you ask for it."
        document.report("info", "runs-code", path, cause, remedy)


def _check_readiness(document: Document, config: Config, target: Target, machine: Machine) -> None:
    is_fallback = target.provider == "cpu" and not target.env
    consequence = "" if is_fallback else ", so the model runs on CPU"
    _check_ready(document, _BACKEND, target, machine, consequence)
    _check_task_env(document, config.task_env, machine)
    for index, text in enumerate(config.benchmark.targets):
        _check_ready(document, (*_TARGETS, index), parse_target(text), machine)


def _check_task_env(document: Document, env: str | None, machine: Machine) -> None:
    if env and env not in [report.env for report in machine.reports]:
        cause = f'There is no environment "{env}" here, so the task file cannot run.'
        remedy = f"Run: gpux env add {env} --python PATH"
        document.report("warning", "not-ready", ("task_env",), cause, remedy)


def _check_ready(
    document: Document, path: KeyPath, target: Target, machine: Machine, consequence: str = ""
) -> None:
    environments = [report.env for report in machine.reports]
    if target.env and target.env not in environments:
        cause = f'There is no environment "{target.env}" here{consequence}.'
        document.report("warning", "not-ready", path, cause, f"Run: gpux env add {target.env}")
        return
    if target.provider == AUTO or machine.is_unknown(target.provider, target.env):
        return
    state = machine.state_of(target.provider, target.env)
    if state.status != "ready":
        cause = f"{target.provider} is {state.status} here{consequence}. {state.reason}"
        remedy = "Fix: " + state.fix if state.fix else "Use auto to run anywhere."
        document.report("warning", "not-ready", path, cause, remedy)


def _check_settings(document: Document, config: Config, target: Target, provider: Provider) -> None:
    """Try each setting on its own, so that a refusal is reported at the key that causes it."""
    options = {name: value for name, value in target.options.items() if provider.has_option(name)}
    for name, value in replace(target, memory=None).settings.items():
        trial = Target(provider.name, **{name: value}, options=options)
        if name in ("keep", "block", "data"):  # These mean nothing without the variant.
            trial = replace(trial, variant=target.variant, precision=target.precision)
            if target.part_settings and _suits_a_part(target, name):
                continue
        try:
            check_target(trial)
            if name not in ("keep", "block"):
                _require_real_inputs(config, variant_of(trial) or "")
        except GpuxError as error:
            document.report("warning", "unsupported", (*_GPU, name), error.cause, error.remedy)


def _suits_a_part(target: Target, key: str) -> bool:
    return any(key in target.for_part(part).settings for part in target.parts)


def _check_part_settings(
    document: Document, config: Config, target: Target, provider: Provider
) -> None:
    for part, own in target.parts.items():
        variant = target.for_part(part).variant
        for name, value in own.settings.items():
            keys = {"variant": variant, "precision": target.precision, name: value}
            trial = Target(provider.name, **keys)
            try:
                check_target(trial)
                if name == "variant":
                    _require_real_inputs(config, variant_of(trial) or "")
            except GpuxError as error:
                path = (*_GPU, part, name)
                document.report("warning", "unsupported", path, error.cause, error.remedy)


def _require_real_inputs(config: Config, variant: str) -> None:
    """Raise if a variant is made from real inputs, and the project has none."""
    has_inputs = (
        config.runtime.gpu.data
        or config.runtime.calibration
        or config.evaluation.data
        or task_entry(config.task).has_built_in_data
    )
    if variant.endswith(NEEDS_INPUTS) and not has_inputs:
        method = "Static int8" if variant.endswith(CALIBRATED) else "GPTQ"
        raise GpuxError(f"{method} needs real inputs.", "Set runtime.calibration.")


def _check_options(document: Document, target: Target, provider: Provider) -> None:
    for name in target.options:
        if not provider.has_option(name):
            path = (*_GPU, "options", name)
            cause = f'{provider.title} has no option "{name}".'
            document.report_unknown(
                "warning", "unknown-option", path, cause, name, provider.option_names, at_key=True
            )


def _check_unused_keys(
    document: Document, config: Config, target: Target, provider: Provider
) -> None:
    when = f"on {provider.title}"
    if target.memory and "memory" not in provider.keys:
        remedy = "It applies only to CUDA, TensorRT and ROCm."
        report_no_effect(document, (*_GPU, "memory"), when, remedy)
    for name in sorted(config.runtime.tensorrt.model_fields_set - set(provider.keys)):
        report_no_effect(document, (*_TENSORRT, name), when, "It applies only to TensorRT.")


def _check_precision(
    document: Document, config: Config, target: Target, provider: Provider
) -> None:
    is_on_dla = config.runtime.tensorrt.dla_core is not None and "dla_core" in provider.keys
    if is_on_dla and target.precision not in ("fp16", "int8"):
        cause = "A DLA runs fp16 or int8 only."
        remedy = "Set runtime.gpu.precision to one of them."
        document.report("warning", "unsupported", (*_TENSORRT, "dla_core"), cause, remedy)
    emulation = emulated_precision(replace(target, provider=provider.name), read_processor())
    if emulation:
        document.report("warning", "unsupported", (*_GPU, "precision"), emulation, "Use fp32 here.")
