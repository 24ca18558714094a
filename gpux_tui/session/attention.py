"""Checking a language model against what a provider's attention kernel can take."""

from gpux_tui.base.errors import GpuxError
from gpux_tui.model.reading import Model
from gpux_tui.model.signature.decoders import find_decoder, read_decoder_part
from gpux_tui.model.signature.half_cache import has_float32_attention
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.targets import Target
from gpux_tui.variants.precisions import can_be_fp16


def needs_half(model: Model, target: Target) -> bool:
    """Return whether the model must become float16 for its attention to stay on the device."""
    if not PROVIDERS[target.provider].needs_half_attention:
        return False
    if target.precision not in (None, "fp16") or target.has_step("fp16"):
        return False
    return has_float32_attention(model) and find_decoder(model) is not None and can_be_fp16(model)


def refuse_spoiled_decoder(model: Model, target: Target) -> None:
    """Refuse a model of two parts whose decoder the provider would run wrongly, in silence."""
    provider = PROVIDERS[target.provider]
    decoder = read_decoder_part(model.parts["decoder"], model.parts["encoder"])
    if provider.spoils_merged_decoders and decoder.switch:
        raise GpuxError(
            f"{provider.title} gives wrong answers from a merged decoder.",
            "Use another provider, or export the original checkpoint with gpux pull.",
        )


def refuse_ignored_attention(model: Model, target: Target) -> None:
    """Refuse attention whose settings the provider's kernel would ignore in silence."""
    provider = PROVIDERS[target.provider]
    if not provider.ignored_attention_settings or "GroupQueryAttention" not in model.ops:
        return
    for node in model.declared_graph.walk():
        if node.op_type != "GroupQueryAttention":
            continue
        for name in provider.ignored_attention_settings:
            if node.attributes.get(name, 0) > 0:
                raise GpuxError(
                    f"{provider.title} ignores {name} in GroupQueryAttention, so this model "
                    "would give wrong answers.",
                    f"Use webgpu or another provider, or a file exported for {provider.title}.",
                )
