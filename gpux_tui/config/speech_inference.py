"""The settings of a new project for speech or other audio, from the files beside its model."""

from pathlib import Path

from pydantic import ValidationError

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.paths import path_from
from gpux_tui.base.text import shorten
from gpux_tui.checkpoints.audio_settings import (
    audio_settings,
    stated_language,
    translates,
    unsupported_audio,
    unsupported_decoding,
    unsupported_vocabulary,
)
from gpux_tui.checkpoints.checkpoint import GENERATION_CONFIG, TOKENIZER, VOCABULARY, Checkpoint
from gpux_tui.checkpoints.part_names import onnx_names, pair_of, part_of
from gpux_tui.checkpoints.settings_files import as_dict
from gpux_tui.config.audio import AudioSection
from gpux_tui.config.inferred import Inferred, Keys, add_unsupported
from gpux_tui.model.reading import Model, read_model
from gpux_tui.model.signature.audio import features_input, waveform_input
from gpux_tui.model.signature.decoders import read_decoder_part

TRANSLATES = "It is set to translate, which is not supported."
_TASK = "transcribe"


def audio_keys(model: Model, checkpoint: Checkpoint) -> Keys:
    """Return the keys of `preprocessing` for a model whose checkpoint takes audio."""
    if reasons := unsupported_audio(checkpoint):
        return {"unsupported": reasons}
    audio = audio_settings(checkpoint)
    try:
        AudioSection.model_validate(audio)
    except ValidationError as error:
        name = error.errors()[0]["loc"][0]
        return {"unsupported": [f"Its feature extractor gives a {name} that cannot be used."]}
    find_input = features_input if "mel_bands" in audio else waveform_input
    if find_input(model.inputs) is None:
        return {"unsupported": ["The model does not take what its feature extractor makes."]}
    return {"audio": audio}


def _find_decoder(model: Model) -> Path:
    """Return the decoder that lies beside an encoder, or raise an error that says why none does."""
    name = model.path.name
    pair = pair_of(name, onnx_names(model.path.parent))
    if pair and pair.encoder != name:
        raise GpuxError(f"It is only the decoder. To transcribe, open {pair.encoder}.")
    if pair is None and part_of(name) == "decoder":
        raise GpuxError("It is only a decoder. To transcribe, open its encoder.")
    if pair is None:
        raise GpuxError(
            "There is no decoder with a cache beside it, such as decoder_model_merged.onnx "
            "(model.decoder)."
        )
    path = model.path.with_name(pair.decoder)
    read_decoder_part(read_model(path), model)
    return path


def _add_language(inferred: Inferred, checkpoint: Checkpoint) -> None:
    language = stated_language(checkpoint)
    if language is None:
        return
    if f"<|{language}|>" in as_dict(checkpoint.read(GENERATION_CONFIG).get("lang_to_id")):
        inferred.transcription["language"] = language
        return
    reason = f'Its language, "{shorten(language)}", needs a code (transcription.language).'
    add_unsupported(inferred.postprocessing, [reason])


def _add_tokenizer(inferred: Inferred, path: Path, folder: Path) -> None:
    if path.is_file():
        inferred.transcription["tokenizer"] = path_from(folder, path)
    else:
        add_unsupported(inferred.postprocessing, [f"It has no {path.name}."])


def _infer_whisper(model: Model, checkpoint: Checkpoint, folder: Path) -> Inferred:
    try:
        decoder = _find_decoder(model)
    except GpuxError as error:
        return Inferred(preprocessing={"unsupported": [error.cause]})
    preprocessing = audio_keys(model, checkpoint)
    if "audio" not in preprocessing:
        return Inferred(preprocessing=preprocessing)
    inferred = Inferred(_TASK, preprocessing=preprocessing, decoder=decoder)
    _add_tokenizer(inferred, checkpoint.folder / TOKENIZER, folder)
    _add_language(inferred, checkpoint)
    if translates(checkpoint):
        add_unsupported(inferred.postprocessing, [TRANSLATES])
    return inferred


def _infer_ctc(model: Model, checkpoint: Checkpoint, folder: Path) -> Inferred:
    preprocessing = audio_keys(model, checkpoint)
    if "audio" not in preprocessing or "mel_bands" in preprocessing["audio"]:
        return Inferred(preprocessing=preprocessing)
    inferred = Inferred(_TASK, preprocessing=preprocessing)
    names = {port.name for port in model.outputs}
    if "last_hidden_state" in names and "logits" not in names:
        inferred.task = None  # The model was exported without its head.
    elif reasons := unsupported_vocabulary(checkpoint):
        add_unsupported(inferred.postprocessing, reasons)
    else:
        _add_tokenizer(inferred, checkpoint.folder / VOCABULARY, folder)
    return inferred


def infer_speech(model: Model, checkpoint: Checkpoint, folder: Path) -> Inferred:
    """Return a speech model's settings. It gets no task if it cannot be run on a recording."""
    infer = _infer_whisper if checkpoint.is_whisper else _infer_ctc
    inferred = infer(model, checkpoint, folder)
    if inferred.task:
        add_unsupported(inferred.postprocessing, unsupported_decoding(checkpoint))
    add_unsupported(inferred.preprocessing, checkpoint.problems())
    return inferred
