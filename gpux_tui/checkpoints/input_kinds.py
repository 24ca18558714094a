"""Telling from a checkpoint's settings that it reads something other than a text or a picture.

The name of an architecture does not say so: Wav2Vec2ForSequenceClassification classifies sounds.
"""

from typing import Any

# Any of these keys, in the model's config or its processor's, shows the kind of input.
_KEYS_OF_KIND = {
    "audio": ("sampling_rate", "conv_stride", "num_mel_bins"),
    "video": ("num_frames", "frames_per_clip", "tubelet_size"),
    "time series": ("num_input_channels", "prediction_length", "horizon_length"),
    "words with their boxes": ("max_2d_position_embeddings",),
    "a picture with points on it": ("prompt_encoder_config",),
}


def other_input_kind(config: dict[str, Any], processor: dict[str, Any]) -> str | None:
    """Name what the model reads, or return None if that is a text or a picture."""
    for kind, keys in _KEYS_OF_KIND.items():
        if any(key in config or key in processor for key in keys):
            return kind
    return None


def has_two_towers(config: dict[str, Any]) -> bool:
    """Return whether it has a network for texts, and another for pictures or sounds."""
    return "text_config" in config and ("vision_config" in config or "audio_config" in config)
