"""Checks of a model's parts, and of the settings for audio."""

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import format_shape
from gpux_tui.config.document import Document
from gpux_tui.config.resolve import configured_target
from gpux_tui.config.schema import Config
from gpux_tui.model.reading import Model
from gpux_tui.model.signature.audio import features_input, waveform_input
from gpux_tui.model.signature.decoders import read_decoder_part
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.targets import AUTO, Target, parse_target
from gpux_tui.tasks.catalogue import task_entry

_AUDIO = ("preprocessing", "audio")


def check_parts(model: Model, target: Target) -> None:
    """Raise an error unless the target's keys suit the model, which may have parts or not."""
    if not model.parts:
        for key in target.part_settings:
            raise GpuxError(f"{key} needs a model with a decoder.", "Remove it from the target.")
        return
    for key in ("model", "keep"):
        if key in target.settings:
            cause = f"The model has two parts, so {key} must name one."
            raise GpuxError(cause, f"Write encoder.{key} or decoder.{key}.")
    if target.provider != AUTO and not PROVIDERS[target.provider].runs_onnx:
        cause = f"{PROVIDERS[target.provider].title} cannot run a model that has two parts."
        raise GpuxError(cause, "Choose an ONNX Runtime provider, such as cpu.")
    if target.for_part("decoder").has_step("fixed") or target.cuda_graph or target.io == "device":
        raise GpuxError(
            "The decoder's shapes change with each token.",
            'Leave out cuda_graph and io=device, and give "fixed" only to encoder.variant.',
        )


def _check_decoder(document: Document, config: Config, model: Model) -> None:
    path = ("model", "decoder")
    if not task_entry(config.task).takes_audio:
        cause = "Only a speech model may have a decoder."
        document.report("error", "task", path, cause, "Set task: transcribe, or remove it.")
        return
    try:
        read_decoder_part(model.parts["decoder"], model.parts["encoder"])
    except GpuxError as error:
        document.report("error", "task", path, error.cause, error.remedy)


def _check_features(document: Document, config: Config, model: Model) -> None:
    audio = config.preprocessing.audio
    port = features_input(model.inputs)
    wanted = (audio.mel_bands, audio.window_samples // audio.hop_length)
    if port is None:
        cause = "The model has no input for log-mel features."
        document.report("error", "rank", (*_AUDIO, "mel_bands"), cause, "Remove mel_bands.")
        return
    shape = port.type.shape or ()
    sizes = zip(shape[1:], wanted, strict=True)
    if any(isinstance(size, int) and size != given for size, given in sizes):
        cause = (
            f'These settings give {wanted[0]} bands of {wanted[1]} frames, but "{port.name}" is '
            f"{format_shape(shape)}."
        )
        remedy = "Take them from the checkpoint's preprocessor_config.json."
        document.report("error", "dimension", _AUDIO, cause, remedy, at_key=True)


def _check_benchmark_targets(document: Document, config: Config, model: Model) -> None:
    for index, text in enumerate(config.benchmark.targets):
        try:
            check_parts(model, parse_target(text))
        except GpuxError as error:
            path = ("benchmark", "targets", index)
            document.report("warning", "unsupported", path, error.cause, error.remedy)


def check_speech(document: Document, config: Config, model: Model) -> None:
    if model.parts:
        _check_decoder(document, config, model)
    try:
        check_parts(model, configured_target(config.runtime.gpu))
    except GpuxError as error:
        path = ("runtime", "gpu")
        document.report("error", "bad-value", path, error.cause, error.remedy, at_key=True)
    _check_benchmark_targets(document, config, model)
    has_features = config.preprocessing.audio.mel_bands is not None
    if has_features:
        _check_features(document, config, model)
    if not task_entry(config.task).takes_audio:
        return
    if has_features and not model.parts:
        cause = "Whisper needs both of its parts."
        document.report("error", "task", ("task",), cause, "Name the second in model.decoder.")
    elif not has_features and waveform_input(model.inputs) is None:
        cause = "The model takes no waveform."
        remedy = "For Whisper, set preprocessing.audio.mel_bands and model.decoder."
        document.report("error", "task", ("task",), cause, remedy)
