"""Checking a target's keys, and translating them to its provider's own options."""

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
    """Return the variant that a target runs: the one it names, with what its precision needs."""
    named = target.variant
    needed = precision_of(PROVIDERS[target.provider], target.precision).variant
    if not named or not needed:
        return named or needed
    needed_type, _, _ = needed.partition("-")  # Any int8 variant will do for int8-minmax.
    if needed_type in named or halves_blocks(target):
        return named
    try:
        return read_variant(f"{named}+{needed}")
    except ValueError as error:
        raise GpuxError(
            f"The variant {named} conflicts with the precision setting.", str(error)
        ) from error


def saturates_int8(target: Target, cpu: Processor) -> bool:
    """Tell whether the target runs on a processor whose flags say that int8 products overflow.

    Without VNNI, an x86 processor adds pairs of 8-bit products in 16 bits.
    """
    uses_host_memory = PROVIDERS[target.provider].device_memory == "cpu"
    on_processor = uses_host_memory and (target.device or "cpu").lower() in ("cpu", "0")
    is_x86 = cpu.architecture.lower() in ("x86_64", "amd64")
    return on_processor and is_x86 and "VNNI" not in cpu.features


def _check_variant(target: Target) -> None:
    steps = set((variant_of(target) or "").split("+"))
    if target.keep and steps.isdisjoint(PRECISION_STEPS):
        cause = "keep needs a variant that lowers the precision, such as int8."
        raise GpuxError(cause, "Name such a variant, or remove keep.")
    if target.block and steps.isdisjoint(BLOCK_WEIGHTS):
        raise GpuxError(
            "block needs the variant int8-weights, int4 or int4-gptq.",
            "Name one of these variants, or remove block.",
        )
    if GPTQ in steps and target.optimize == "none":  # MatMulNBits would give zeros.
        cause = f"{GPTQ} needs ONNX Runtime to fold its scales, which optimize=none prevents."
        raise GpuxError(cause, "Use optimize=basic or higher.")
    if target.data and steps.isdisjoint(PRECISION_STEPS):
        cause = f"data is for calibrating a variant such as {CALIBRATED[0]}."
        raise GpuxError(cause, "Name such a variant, or remove data.")


def emulated_precision(target: Target, cpu: Processor) -> str | None:
    """Say why this processor cannot give the precision that an OpenVINO target asks for."""
    precision = target.precision
    on_processor = (target.device or "cpu").lower() == "cpu"
    if target.provider != "openvino" or not on_processor or precision not in ("bf16", "fp16"):
        return None
    if precision.upper() in cpu.features:
        return None
    return f"This processor has no {precision} instructions, so OpenVINO cannot gain from it."


def _captures_graph(provider: Provider, target: Target) -> bool:
    """Tell whether runs are replayed as a graph. The provider's own option outranks our key."""
    if provider.capture_option and provider.capture_option in target.options:
        return is_on(target.options[provider.capture_option])
    return bool(target.cuda_graph)


def _provider_device(provider: Provider, device: str) -> str | None:
    """Return the device as the provider writes it, or None if it has no such device."""
    if provider.devices:
        native_names = {name.upper(): name for name in provider.devices.values()}
        spellings = {**provider.devices, **native_names, "0": "ALL"}
        return spellings.get(device.upper())
    device_options = provider.keys.get("device", {})
    takes_names = "device_type" in device_options or "device" in device_options
    takes_numbers = "device" in provider.keys or provider.plugin is not None
    if device == "0" or takes_names or (takes_numbers and device.isdecimal()):
        return device
    return None


def _missing_feature(provider: Provider, target: Target) -> str | None:
    """Name something that the target's keys ask for and the provider does not have."""
    if target.cuda_graph and "cuda_graph" not in provider.keys:
        return "CUDA graphs"
    if target.optimize and not provider.runs_onnx:
        return "levels of optimization"
    if target.arena is not None and not provider.runs_onnx:
        return "arena"
    if target.io == "device" and provider.device_memory is None:
        return "device memory to bind to"
    one_at_a_time = provider.one_run_at_a_time or _captures_graph(provider, target)
    if (target.streams or 1) > 1 and one_at_a_time:
        return "concurrent streams with these settings"
    return None


def _check_device(provider: Provider, device: str | None) -> None:
    if device is None or _provider_device(provider, device):
        return
    if provider.devices:
        remedy = suggest(device, [*provider.devices, *provider.devices.values()])
    elif provider.name == "qnn":
        remedy = "Choose the device with backend_type: htp for the NPU, or gpu."
    elif _provider_device(provider, "1"):
        remedy = "Give the device's number."
    else:
        remedy = "Remove that key from the target."
    raise GpuxError(f'{provider.title} has no device "{device}".', remedy)


def lacks_cap(target: Target) -> bool:
    """Tell whether the target sets a memory cap that its provider cannot apply.

    CPU lets a cap pass, since a config's cap ends up there whenever there is no GPU.
    """
    provider = PROVIDERS[target.provider]
    return bool(target.memory) and "memory" not in provider.keys and provider.name != "cpu"


def check_memory(target: Target) -> None:
    if lacks_cap(target):
        remedy = "Remove the memory key: it applies only to CUDA, TensorRT and ROCm."
        raise GpuxError(f"{PROVIDERS[target.provider].title} has no memory cap.", remedy)


def _check_options(provider: Provider, target: Target) -> None:
    if provider.ignores_unknown:
        for option in target.options:
            if not provider.has_option(option):
                names = [*provider.option_names, *KEYS]
                remedy = did_you_mean(option, names) or f"Its options are: {listing(names, 12)}."
                raise GpuxError(f'{provider.title} has no option "{option}".', remedy)
    if not provider.runs_onnx:
        _provider_options(target)  # Translating the options checks their values.


def _check_fp32(provider: Provider, target: Target) -> None:
    if target.precision != "fp32" or provider.arithmetic is None:
        return
    if provider.arithmetic(_provider_options(target)) == "fp16":
        raise GpuxError(
            f"{provider.title} computes in fp16 with these settings, so it cannot give fp32.",
            "Remove precision from the target, or choose another device.",
        )


def check_target(target: Target) -> None:
    """Refuse what ONNX Runtime would ignore in silence."""
    provider = PROVIDERS[target.provider]
    _check_variant(target)
    if feature := _missing_feature(provider, target):
        raise GpuxError(f"{provider.title} has no {feature}.", "Remove that key from the target.")
    _check_device(provider, target.device)
    check_memory(target)
    _check_options(provider, target)
    _check_fp32(provider, target)


def check_each_part(target: Target) -> None:
    """Check a target as `check_target` does, and for each part if those have keys of their own."""
    if not target.part_settings:
        check_target(target)
        return
    for part in target.parts:
        check_target(target.for_part(part))


def _translate(provider: Provider, values: Mapping[str, object]) -> dict[str, str]:
    """Return the provider's options for those of our keys that are set."""
    options = {}
    for key, value in values.items():
        if value is None or value is False:
            continue
        for option, template in provider.keys.get(key, {}).items():
            options[option] = template.replace("{}", str(value))
    return options


def _key_values(target: Target, engine: Mapping[str, object] | None) -> dict[str, object]:
    """Return the target's keys and the engine's, with values as the provider writes them."""
    values: dict[str, object] = {**target.settings, **(engine or {})}
    if target.memory:
        values["memory"] = parse_size(target.memory)
    if target.device:
        values["device"] = _provider_device(PROVIDERS[target.provider], target.device)
    return values


def _provider_options(target: Target, engine: Mapping[str, object] | None = None) -> dict[str, str]:
    provider = PROVIDERS[target.provider]
    options = dict(provider.defaults)
    options.update(_translate(provider, _key_values(target, engine)))
    options.update(precision_of(provider, target.precision).options)
    for name, value in target.options.items():
        if not name.startswith(SESSION_PREFIXES):
            options[name] = value
    return provider.finish(options)


def _session_entries(provider: Provider, target: Target) -> dict[str, str]:
    if not provider.runs_onnx:
        return {}
    entries = {
        name: value for name, value in target.options.items() if name.startswith(SESSION_PREFIXES)
    }
    if target.spin is not None:
        entries["session.intra_op.allow_spinning"] = "1" if target.spin else "0"
    return entries


def _process_variables(provider: Provider, target: Target) -> dict[str, str]:
    variables = dict(precision_of(provider, target.precision).variables)
    if target.spin is False and not provider.runs_onnx:
        variables["OMP_WAIT_POLICY"] = "PASSIVE"
    return variables


def _helper_options(
    provider: Provider, target: Target, engine: Mapping[str, object] | None
) -> dict[str, dict[str, str]]:
    """Return the options of the provider that takes the nodes that this one leaves, by its name."""
    if provider.helper is None:
        return {}
    helper = PROVIDERS[provider.helper]
    values = _key_values(target, engine)
    options = _translate(helper, {key: values.get(key) for key in ("device", "memory")})
    if target.precision == "fp32":
        options.update(precision_of(helper, "fp32").options)
    return {helper.runtime_name: options}


def _numbered_device(
    provider: Provider, target: Target, options: Mapping[str, str]
) -> tuple[int, list[str]]:
    """Return a device's number, and the kinds of device among which it counts, or none for all."""
    device = options.get("device_type") or target.device or ""
    if device.isdecimal():
        return int(device), []
    _, _, suffix = device.rpartition(".")  # OpenVINO writes GPU.1.
    number = int(suffix) if suffix.isdecimal() else 0
    kinds = provider.device_kinds(options) if provider.device_kinds else []
    return number, kinds


def session_spec(
    target: Target,
    environment: Environment,
    files: Sequence[Path],
    engine: Mapping[str, object] | None = None,
) -> SessionSpec:
    """Check a target, and return all that a worker needs to load these files with it.

    `engine` holds what is no part of a target: shape profiles, workspace, DLA and cache.
    """
    check_target(target)
    provider = PROVIDERS[target.provider]
    options = _provider_options(target, engine)
    device, device_kinds = _numbered_device(provider, target, options)
    return SessionSpec(
        model=str(files[0]),
        data_files=[str(file) for file in files[1:]],
        backend=provider.backend,
        provider=provider.runtime_name,
        options=options,
        helpers=_helper_options(provider, target, engine),
        plugin=provider.plugin,
        preload=list(provider.preload),
        device=device,
        device_kinds=device_kinds,
        device_memory=provider.device_memory or "cpu",
        threads=target.threads or _default_threads(environment.host.hardware().cpu),
        optimize=target.optimize or "all",
        arena=target.arena is not False,
        entries=_session_entries(provider, target),
        libraries=environment.libraries,
        one_run_at_a_time=provider.one_run_at_a_time,
        captures_graph=_captures_graph(provider, target),
        variables=_process_variables(provider, target),
    )


def _default_threads(cpu: Processor) -> int:
    """Return 0, for ONNX Runtime's own choice, unless only some of the host's cores are usable.

    ONNX Runtime sizes its pool for the host, even inside a container.
    """
    return cpu.usable_cores if cpu.usable_cores < cpu.host_cores else 0
