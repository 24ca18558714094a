"""From our keys to each provider's own options."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import did_you_mean, listing, parse_size, suggest
from gpux_tui.engine.machine.hardware import Processor
from gpux_tui.engine.spec import SessionSpec
from gpux_tui.providers.catalogue import PROVIDERS, SESSION_PREFIXES, Precision, Provider
from gpux_tui.providers.dialects import is_on
from gpux_tui.providers.targets import (
    BLOCK_WEIGHTS,
    CALIBRATED,
    GPTQ,
    INT4,
    KEYS,
    PRECISION_STEPS,
    Target,
    read_variant,
)
from gpux_tui.workers.environments import Environment


def precision_of(provider: Provider, name: str | None) -> Precision:
    if name and name in provider.precisions:
        return provider.precisions[name]
    if name in (None, "fp32"):
        return Precision()
    choices = listing(list(dict.fromkeys(["fp32", *provider.precisions])))
    raise GpuxError(f"{provider.title} has no {name} precision.", f"Choose from: {choices}.")


def halves_blocks(target: Target) -> bool:
    """Return whether the target asks for float16 arithmetic around block-quantized weights."""
    needed = precision_of(PROVIDERS[target.provider], target.precision).variant
    return needed == "fp16" and target.has_step(*BLOCK_WEIGHTS)


def variant_of(target: Target) -> str | None:
    """The variant that a target runs: the one it names, with what its precision needs."""
    named = target.variant
    needed = precision_of(PROVIDERS[target.provider], target.precision).variant
    if not named or not needed or needed[:4] in named or halves_blocks(target):
        return named or needed
    try:
        return read_variant(f"{named}+{needed}")
    except ValueError as error:
        raise GpuxError(
            f"The variant {named} conflicts with the precision setting.", str(error)
        ) from error


def saturates_int8(target: Target, cpu: Processor) -> bool:
    """Without VNNI, an x86 processor adds pairs of 8-bit products in 16 bits, which overflow."""
    on_processor = PROVIDERS[target.provider].device_memory == "cpu"
    on_processor &= (target.device or "cpu").lower() in ("cpu", "0")
    is_x86 = cpu.architecture.lower() in ("x86_64", "amd64")
    return on_processor and is_x86 and "VNNI" not in cpu.features


def _check_variant(target: Target) -> None:
    steps = set((variant_of(target) or "").split("+"))
    if target.keep and steps.isdisjoint(PRECISION_STEPS):
        cause = "keep needs a variant that lowers the precision, such as int8."
        raise GpuxError(cause, "Name such a variant, or remove keep.")
    if target.block and steps.isdisjoint(INT4):
        raise GpuxError(
            "block needs the variant int4 or int4-gptq.",
            "Name one of these variants, or remove block.",
        )
    if GPTQ in steps and target.optimize == "none":  # MatMulNBits would give zeros
        cause = f"{GPTQ} needs ONNX Runtime to fold its scales, which optimize=none prevents."
        raise GpuxError(cause, "Use optimize=basic or higher.")
    if target.data and steps.isdisjoint(PRECISION_STEPS):
        cause = f"data is for calibrating a variant such as {CALIBRATED[0]}."
        raise GpuxError(cause, "Name such a variant, or remove data.")


def emulated_precision(target: Target, cpu: Processor) -> str | None:
    """Why this processor cannot give the precision that an OpenVINO target asks for."""
    precision = target.precision
    on_processor = (target.device or "cpu").lower() == "cpu"
    if target.provider != "openvino" or not on_processor or precision not in ("bf16", "fp16"):
        return None
    if precision.upper() in cpu.features:
        return None
    return f"This processor has no {precision} instructions, so OpenVINO cannot gain from it."


def _captures(provider: Provider, target: Target) -> bool:
    """Whether runs are replayed as a graph, by our key or by the provider's own option."""
    own = target.options.get(provider.capture_option or "")
    return bool(target.cuda_graph) if own is None else is_on(own)


def _device_of(provider: Provider, written: str) -> str | None:
    """The device as the provider writes it. None if it has no such device."""
    if provider.devices:
        own = {name.upper(): name for name in provider.devices.values()}
        return {**provider.devices, **own, "0": "ALL"}.get(written.upper())
    takes_names = {"device_type", "device"} & {*provider.keys.get("device", {})}
    takes_numbers = "device" in provider.keys or provider.plugin
    fits = written == "0" or takes_names or (takes_numbers and written.isdecimal())
    return written if fits else None


def _lacking(provider: Provider, target: Target) -> str | None:
    """What the keys ask for that the provider does not have."""
    if target.cuda_graph and "cuda_graph" not in provider.keys:
        return "CUDA graphs"
    if target.optimize and not provider.runs_onnx:
        return "levels of optimization"
    if target.io == "device" and provider.device_memory is None:
        return "device memory to bind to"
    one_at_a_time = provider.one_run_at_a_time or _captures(provider, target)
    if (target.streams or 1) > 1 and one_at_a_time:
        return "concurrent streams with these settings"
    return None


def _check_device(provider: Provider, written: str) -> None:
    if _device_of(provider, written):
        return
    if provider.devices:
        remedy = suggest(written, [*provider.devices, *provider.devices.values()])
    elif provider.name == "qnn":
        remedy = "Choose the device with backend_type: htp for the NPU, or gpu."
    elif _device_of(provider, "1"):
        remedy = "Give the device's number."
    else:
        remedy = "Remove that key from the target."
    raise GpuxError(f'{provider.title} has no device "{written}".', remedy)


def lacks_cap(target: Target) -> bool:
    """CPU lets a memory cap pass, since a config's ends up there whenever there is no GPU."""
    provider = PROVIDERS[target.provider]
    return bool(target.memory) and "memory" not in provider.keys and provider.name != "cpu"


def check_memory(target: Target) -> None:
    if lacks_cap(target):
        remedy = "Remove the memory key: it applies only to CUDA, TensorRT and ROCm."
        raise GpuxError(f"{PROVIDERS[target.provider].title} has no memory cap.", remedy)


def check_target(target: Target) -> None:
    """Refuse what ONNX Runtime would ignore in silence."""
    provider = PROVIDERS[target.provider]
    _check_variant(target)
    if lacks := _lacking(provider, target):
        raise GpuxError(f"{provider.title} has no {lacks}.", "Remove that key from the target.")
    _check_device(provider, "0" if target.device is None else target.device)
    check_memory(target)
    for option in target.options if provider.ignores_unknown else ():
        if not provider.has_option(option):
            names = [*provider.option_names, *KEYS]
            remedy = did_you_mean(option, names) or f"Its options are: {listing(names, 12)}."
            raise GpuxError(f'{provider.title} has no option "{option}".', remedy)
    if not provider.runs_onnx:
        _options(target)  # which checks their values
    wants_fp32 = target.precision == "fp32"
    if wants_fp32 and provider.arithmetic and provider.arithmetic(_options(target)) == "fp16":
        raise GpuxError(
            f"{provider.title} computes in fp16 with these settings, so it cannot give fp32.",
            "Remove precision from the target, or choose another device.",
        )


def _translate(provider: Provider, values: Mapping[str, object]) -> dict[str, str]:
    return {
        option: template.replace("{}", str(value))
        for key, value in values.items()
        if value is not None and value is not False
        for option, template in provider.keys.get(key, {}).items()
    }


def _settings(target: Target, engine: Mapping[str, object] | None) -> dict[str, object]:
    """The target's keys and the engine's, with values as the provider writes them."""
    keys: dict[str, object] = {**target.settings, **(engine or {})}
    if target.memory:
        keys["memory"] = parse_size(target.memory)
    if target.device:
        keys["device"] = _device_of(PROVIDERS[target.provider], target.device)
    return keys


def _options(target: Target, engine: Mapping[str, object] | None = None) -> dict[str, str]:
    provider = PROVIDERS[target.provider]
    options = {
        **provider.defaults,
        **_translate(provider, _settings(target, engine)),
        **precision_of(provider, target.precision).options,
        **{k: v for k, v in target.options.items() if not k.startswith(SESSION_PREFIXES)},
    }
    return provider.finish(options)


def _numbered_device(
    provider: Provider, target: Target, options: Mapping[str, str]
) -> tuple[int, list[str]]:
    """A device's number, and the kinds of device among which it counts. No kinds means all."""
    written = options.get("device_type") or target.device or ""
    number = written.rpartition(".")[2]  # OpenVINO writes GPU.1
    choose = None if written.isdecimal() else provider.device_kinds
    return int(number) if number.isdecimal() else 0, choose(options) if choose else []


def session_spec(
    target: Target,
    environment: Environment,
    files: Sequence[Path],
    engine: Mapping[str, object] | None = None,
) -> SessionSpec:
    """`engine` holds what is no part of a target: shape profiles, workspace, DLA and cache."""
    check_target(target)
    provider = PROVIDERS[target.provider]
    keys, options = _settings(target, engine), _options(target, engine)
    entries = {k: v for k, v in target.options.items() if k.startswith(SESSION_PREFIXES)}
    if target.spin is not None:
        entries["session.intra_op.allow_spinning"] = str(int(target.spin))
    variables = dict(precision_of(provider, target.precision).variables)
    if target.spin is False and not provider.runs_onnx:
        variables["OMP_WAIT_POLICY"] = "PASSIVE"
    helpers = {}
    if provider.helper:
        helper = PROVIDERS[provider.helper]
        shared = {key: keys.get(key) for key in ("device", "memory")}
        helpers[helper.runtime_name] = _translate(helper, shared)
        if target.precision == "fp32":
            helpers[helper.runtime_name] |= precision_of(helper, "fp32").options
    device, kinds = _numbered_device(provider, target, options)
    return SessionSpec(
        model=str(files[0]),
        data_files=list(map(str, files[1:])),
        backend=provider.backend,
        provider=provider.runtime_name,
        options=options,
        helpers=helpers,
        plugin=provider.plugin,
        preload=list(provider.preload),
        device=device,
        device_kinds=kinds,
        device_memory=provider.device_memory or "cpu",
        threads=target.threads or default_threads(environment.host.hardware().cpu),
        optimize=target.optimize or "all",
        entries=entries if provider.runs_onnx else {},
        libraries=environment.libraries,
        one_run_at_a_time=provider.one_run_at_a_time,
        captures_graph=_captures(provider, target),
        variables=variables,
    )


def default_threads(cpu: Processor) -> int:
    """0 for ONNX Runtime's own choice, which is sized for the host even inside a container."""
    return cpu.usable_cores if cpu.usable_cores < cpu.host_cores else 0
