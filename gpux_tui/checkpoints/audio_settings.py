"""What a checkpoint's settings files say of its audio and, for speech, of its decoding."""

from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import listing, shorten
from gpux_tui.checkpoints.checkpoint import (
    GENERATION_CONFIG,
    TOKENIZER_CONFIG,
    VOCABULARY,
    Checkpoint,
)
from gpux_tui.checkpoints.decoder_settings import decoding_rules
from gpux_tui.checkpoints.settings_files import as_dict

_WAVEFORM_EXTRACTOR = "Wav2Vec2FeatureExtractor"
_WHISPER_EXTRACTOR = "WhisperFeatureExtractor"
_CTC_TOKENIZERS = ("Wav2Vec2CTCTokenizer", "Wav2Vec2Tokenizer")
_WHISPER_RATE = 16_000
_APPLIED_RULES = {"suppress_tokens", "begin_suppress_tokens"}
_LANGUAGE_POSITION = 1  # In Whisper's prompt, the language follows the start token.


def _extractor_name(checkpoint: Checkpoint) -> str:
    """Name the feature extractor. An older checkpoint leaves that to its type of model."""
    settings = checkpoint.feature_extractor
    if name := settings.get("feature_extractor_type"):
        return str(name)
    if checkpoint.is_whisper:
        return _WHISPER_EXTRACTOR
    if settings.get("feature_size") == 1:
        return _WAVEFORM_EXTRACTOR
    return ""


def unsupported_audio(checkpoint: Checkpoint) -> list[str]:
    """Return a sentence for each reason that a project cannot make the model's input."""
    settings = checkpoint.feature_extractor
    name = _extractor_name(checkpoint)
    if not name:
        return ["Its files do not say how to prepare a recording (preprocessing.audio)."]
    if name not in (_WAVEFORM_EXTRACTOR, _WHISPER_EXTRACTOR):
        return [f"Its {shorten(name)} is not supported."]
    if settings.get("dither"):
        return ["Its feature extractor adds noise (dither), which is not supported."]
    if name == _WHISPER_EXTRACTOR and settings.get("padding_value"):
        return ["Its feature extractor pads with another value than 0, which is not supported."]
    return []


def audio_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the keys of `preprocessing.audio`. The defaults are those of transformers."""
    settings = checkpoint.feature_extractor
    keys = {"sample_rate": settings.get("sampling_rate", _WHISPER_RATE)}
    if _extractor_name(checkpoint) == _WAVEFORM_EXTRACTOR:
        return keys | {"normalize": settings.get("do_normalize", True)}
    return keys | {
        "mel_bands": settings.get("feature_size", checkpoint.config.get("num_mel_bins", 80)),
        "n_fft": settings.get("n_fft", 400),
        "hop_length": settings.get("hop_length", 160),
        "window_seconds": settings.get("chunk_length", 30),
    }


def unsupported_vocabulary(checkpoint: Checkpoint) -> list[str]:
    """Return a sentence for each reason that a project cannot spell a CTC model's tokens."""
    name = checkpoint.read(TOKENIZER_CONFIG).get("tokenizer_class")
    name = name or checkpoint.config.get("tokenizer_class")
    if name and name not in _CTC_TOKENIZERS:
        return [f"Its {shorten(str(name))} is not supported."]
    vocabulary = checkpoint.read(VOCABULARY)
    if not vocabulary:
        return [f"It has no {VOCABULARY} that can be read."]
    if any(isinstance(entry, dict) for entry in vocabulary.values()):
        return ["It has a vocabulary and an adapter for each language, which is not supported."]
    return []


def _forced_tokens(checkpoint: Checkpoint) -> dict[Any, Any]:
    """Return Whisper's prompt by position, which transformers uses if no newer key is set."""
    settings = checkpoint.read(GENERATION_CONFIG)
    if settings.get("language") or settings.get("task"):
        return {}
    forced = settings.get("forced_decoder_ids") or checkpoint.config.get("forced_decoder_ids")
    try:
        return dict(forced or ())
    except (TypeError, ValueError):
        return {}


def stated_language(checkpoint: Checkpoint) -> str | None:
    """Return the language that Whisper's files fix, as a code such as hi, or as they write it."""
    settings = checkpoint.read(GENERATION_CONFIG)
    if language := settings.get("language"):
        return str(language).lower().strip("<|>")
    forced = _forced_tokens(checkpoint).get(_LANGUAGE_POSITION)
    for token, number in as_dict(settings.get("lang_to_id")).items():
        if number == forced:
            return token.strip("<|>")
    return None


def translates(checkpoint: Checkpoint) -> bool:
    settings = checkpoint.read(GENERATION_CONFIG)
    token = as_dict(settings.get("task_to_id")).get("translate")
    is_forced = token is not None and token in _forced_tokens(checkpoint).values()
    return is_forced or settings.get("task") == "translate"


def unsupported_decoding(checkpoint: Checkpoint) -> list[str]:
    """Return a sentence for each way in which the original does not take the likeliest tokens."""
    if not checkpoint.is_whisper:
        files = (checkpoint.feature_extractor, checkpoint.read(TOKENIZER_CONFIG))
        if any(str(file.get("processor_class")).endswith("WithLM") for file in files):
            return ["Its original decodes with a language model, which is not supported."]
        return []
    try:
        rules = decoding_rules(checkpoint).model_dump(exclude_defaults=True)
    except GpuxError as error:
        return [error.cause]
    if names := sorted(rules.keys() - _APPLIED_RULES):
        return [f"Its settings for decoding have {listing(names)}, which is not supported."]
    return []
