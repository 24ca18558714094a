"""Keeping a model from running with 8-bit products that saturate on its host."""

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.model.reading import Model
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.probe import ProviderState
from gpux_tui.providers.targets import Target
from gpux_tui.variants.store import unsigned_variant
from gpux_tui.variants.unsigned import may_saturate


def unsigned_note(name: str) -> str:
    """Return the note for the user that a target ran with unsigned weights."""
    return (
        f"{name} ran with unsigned weights, since signed 8-bit ones saturate on this processor, as "
        "on any x86 without VNNI. That keeps its answers, but 7-bit weights are faster here, such "
        "as those of the variant int8-narrow."
    )


def _fuses_qdq(target: Target) -> bool:
    """Return whether a layer after DequantizeLinear may run on the CPU as an integer kernel."""
    provider = PROVIDERS[target.provider]
    device = (target.options.get("device_type") or target.device or "").upper()
    is_on_accelerator = provider.name == "openvino" and device.startswith(("GPU", "NPU"))
    return not provider.symmetric_int8 and not is_on_accelerator


def safe_anywhere(model: Model, target: Target, job: Job) -> Model:
    """Return the model, or an equivalent one if its products can saturate on some processor."""
    fuses_qdq = _fuses_qdq(target)
    if not may_saturate(model, fuses_qdq):
        return model
    return unsigned_variant(model, fuses_qdq, job)


def safe_on(state: ProviderState, model: Model, target: Target, job: Job) -> Model:
    """Return the model, or an equivalent one if its products saturate on the probed provider."""
    if not state.saturating_weights:
        return model
    safe = safe_anywhere(model, target, job)
    if safe is not model and "uint8" in state.saturating_weights:
        raise GpuxError(
            f"{PROVIDERS[target.provider].title} gives wrong 8-bit products on this processor, "
            "with both signed and unsigned weights.",
            "Run the float32 model, or quantize it to 7 bits, as the variant int8-narrow does.",
        )
    return safe
