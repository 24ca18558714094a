"""The third depth of checks: the config against providers and this machine.

These are warnings, since the file may be meant for another machine.
"""

from dataclasses import replace

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import format_size, parse_size
from gpux_tui.config.diagnostics import KeyPath
from gpux_tui.config.document import Document
from gpux_tui.config.resolve import configured_target
from gpux_tui.config.schema import Config
from gpux_tui.engine.machine.hardware import read_hardware, read_processor, usable_cores
from gpux_tui.providers.catalogue import PROVIDERS, Provider
from gpux_tui.providers.machine import Machine
from gpux_tui.providers.targets import AUTO, CALIBRATED, NEEDS_INPUTS, Target, parse_target
from gpux_tui.providers.translation import check_target, emulated_precision, variant_of
from gpux_tui.tasks.catalogue import task_entry

_GPU = ("runtime", "gpu")


def _idle(document: Document, path: KeyPath, why: str, remedy: str = "You can remove it.") -> None:
    cause = f"{'.'.join(map(str, path))} has no effect {why}."
    document.report("info", "no-effect", path, cause, remedy, at_key=True)


def _check_provider(document: Document, config: Config, provider: Provider) -> None:
    target = configured_target(config.runtime.gpu)
    known = {name: value for name, value in target.options.items() if provider.has_option(name)}
    for name, value in replace(target, memory=None).settings.items():
        alone = Target(provider.name, **{name: value}, options=known)
        if name in ("keep", "block", "data"):
            alone = replace(alone, variant=target.variant, precision=target.precision)
        try:
            check_target(alone)
            variant = variant_of(alone) or ""
            has_inputs = target.data or config.runtime.calibration or config.evaluation.data
            lacks_inputs = not has_inputs and not task_entry(config.task).has_built_in_data
            if variant.endswith(NEEDS_INPUTS) and lacks_inputs and name not in ("keep", "block"):
                what = "Static int8" if variant.endswith(CALIBRATED) else "GPTQ"
                raise GpuxError(f"{what} needs real inputs.", "Set runtime.calibration.")
        except GpuxError as error:
            document.report("warning", "unsupported", (*_GPU, name), error.cause, error.remedy)
    for name in target.options:
        if not provider.has_option(name):
            cause = f'{provider.title} has no option "{name}".'
            path = (*_GPU, "options", name)
            document.report_unknown(
                "warning", "unknown-option", path, cause, name, provider.option_names, True
            )
    if target.memory and "memory" not in provider.keys:
        _idle(
            document,
            (*_GPU, "memory"),
            f"on {provider.title}",
            "It applies only to CUDA, TensorRT and ROCm.",
        )
    for name in sorted(config.runtime.tensorrt.model_fields_set - set(provider.keys)):
        _idle(
            document,
            ("runtime", "tensorrt", name),
            f"on {provider.title}",
            "It applies only to TensorRT.",
        )
    on_dla = config.runtime.tensorrt.dla_core is not None and "dla_core" in provider.keys
    if on_dla and target.precision not in ("fp16", "int8"):
        core = ("runtime", "tensorrt", "dla_core")
        remedy = "Set runtime.gpu.precision to one of them."
        document.report("warning", "unsupported", core, "A DLA runs fp16 or int8 only.", remedy)
    if emulated := emulated_precision(replace(target, provider=provider.name), read_processor()):
        document.report("warning", "unsupported", (*_GPU, "precision"), emulated, "Use fp32 here.")


def _check_targets(document: Document, config: Config) -> None:
    for index, target in enumerate(map(parse_target, config.benchmark.targets)):
        path = ("benchmark", "targets", index)
        _check_code(document, path, target, "Pass --trust to bench and eval.")
        try:
            if target.provider != AUTO:
                check_target(target)
        except GpuxError as error:
            document.report("warning", "unsupported", path, error.cause, error.remedy)


def _check_ready(
    document: Document, path: KeyPath, target: Target, machine: Machine, outcome: str
) -> None:
    if target.env and target.env not in (report.env for report in machine.reports):
        cause = f'There is no environment "{target.env}" here{outcome}.'
        document.report("warning", "not-ready", path, cause, f"Run: gpux env add {target.env}")
    elif target.provider != AUTO and not machine.is_unknown(target.provider, target.env):
        state = machine.state_of(target.provider, target.env)
        if state.status != "ready":
            cause = f"{target.provider} is {state.status} here{outcome}. {state.reason}"
            remedy = f"Fix: {state.fix}" if state.fix else "Use auto to run anywhere."
            document.report("warning", "not-ready", path, cause, remedy)


def _check_code(document: Document, path: KeyPath, target: Target, remedy: str) -> None:
    if target.provider == "torch":
        cause = "A .pt2 file can run code as it loads, so it is loaded only when you ask for it."
        document.report("info", "runs-code", path, cause, remedy)


def _check_resources(document: Document, config: Config) -> None:
    gpu = config.runtime.gpu
    if gpu.threads and gpu.threads > usable_cores():
        cause = f"{gpu.threads} threads are more than the {usable_cores()} usable cores."
        document.report("warning", "threads", (*_GPU, "threads"), cause, "Use at most that many.")
    if gpu.memory:
        hardware = read_hardware()
        most = max((card.memory_bytes or 0 for card in hardware.gpus), default=0)
        if parse_size(gpu.memory) > (most or hardware.memory_bytes):
            there = format_size(most or hardware.memory_bytes)
            cause = f"{gpu.memory} is more than the {there} of this {'GPU' if most else 'machine'}."
            document.report("warning", "memory", (*_GPU, "memory"), cause, "Lower it.")


def _check_combinations(document: Document, config: Config) -> None:
    preprocessing = config.preprocessing
    for name in sorted(preprocessing.model_fields_set & {"max_length", "padding"}):
        if not preprocessing.tokenizer:
            _idle(
                document,
                ("preprocessing", name),
                "without a tokenizer",
                "Set preprocessing.tokenizer.",
            )
    if "max_wait_ms" in config.serving.model_fields_set and config.serving.batch_size == 1:
        _idle(document, ("serving", "max_wait_ms"), "without batching", "Raise serving.batch_size.")
    if config.benchmark.runs and "budget" in config.benchmark.model_fields_set:
        _idle(document, ("benchmark", "budget"), "when benchmark.runs is set")
    if config.runtime.gpu.io == "device":
        _idle(
            document,
            (*_GPU, "io"),
            "on run and serve",
            "Those commands always copy inputs and outputs.",
        )
    variants = [config.runtime.gpu.variant or "", *config.benchmark.targets]
    if config.runtime.fixed_dims and not any("fixed" in text for text in variants):
        _idle(document, ("runtime", "fixed_dims"), 'without the "fixed" variant')


def check_machine(document: Document, config: Config, machine: Machine | None) -> None:
    """Without a probe, only what the catalogue and the hardware tell is checked."""
    _check_combinations(document, config)
    target = configured_target(config.runtime.gpu)
    name = target.provider
    if not (machine and any(each.host and each.env == target.env for each in machine.reports)):
        _check_resources(document, config)
    _check_targets(document, config)
    _check_code(document, (*_GPU, "backend"), target, "Pass --provider torch to run and serve.")
    if machine:
        outcome = "" if name == "cpu" and not target.env else ", so the model runs on CPU"
        _check_ready(document, (*_GPU, "backend"), target, machine, outcome)
        for index, text in enumerate(config.benchmark.targets):
            _check_ready(document, ("benchmark", "targets", index), parse_target(text), machine, "")
        if name == AUTO and (order := machine.auto_order(target.env)):
            name = order[0].name
    if name != AUTO:
        _check_provider(document, config, PROVIDERS[name])
