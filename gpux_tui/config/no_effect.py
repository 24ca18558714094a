"""Checks for keys that are valid, but that do nothing beside the other keys or for this model."""

import os

from gpux_tui.base.text import listing
from gpux_tui.checkpoints.checkpoint import default_tokenizer_paths
from gpux_tui.config.diagnostics import KeyPath
from gpux_tui.config.document import Document
from gpux_tui.config.resolve import configured_dims
from gpux_tui.config.schema import IMAGE_KEYS, Config
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import Dims, resolve_dims
from gpux_tui.model.signature.audio import waveform_input
from gpux_tui.tasks.catalogue import POOLING_KEYS, TASK_SECTIONS, is_task_file, task_entry

_REMOVE = "You can remove it."
_IMAGE_RANKS = (3, 4)
_AUDIO = ("preprocessing", "audio")
_FEATURE_KEYS = {"n_fft", "hop_length"}


def report_no_effect(document: Document, path: KeyPath, when: str, remedy: str = _REMOVE) -> None:
    """Report that a key has no effect in a situation, such as "without batching"."""
    _report(document, path, f"has no effect {when}", remedy)


def _report_unused(document: Document, path: KeyPath, reason: str) -> None:
    _report(document, path, f"has no effect: {reason}", _REMOVE)


def _report(document: Document, path: KeyPath, statement: str, remedy: str) -> None:
    key = ".".join(str(step) for step in path)
    document.report("info", "no-effect", path, f"{key} {statement}.", remedy, at_key=True)


def check_effects(document: Document, config: Config) -> None:
    """Report the keys that other keys make pointless."""
    serving = config.serving
    if "max_wait_ms" in serving.model_fields_set and serving.batch_size == 1:
        remedy = "Raise serving.batch_size."
        report_no_effect(document, ("serving", "max_wait_ms"), "without batching", remedy)
    benchmark = config.benchmark
    if benchmark.runs and "budget" in benchmark.model_fields_set:
        report_no_effect(document, ("benchmark", "budget"), "when benchmark.runs is set")
    runtime = config.runtime
    if runtime.gpu.io == "device":
        remedy = "Those commands always copy inputs and outputs."
        report_no_effect(document, ("runtime", "gpu", "io"), "on run and serve", remedy)
    gpu = runtime.gpu
    if gpu.variant and gpu.encoder.variant and gpu.decoder.variant:
        report_no_effect(document, ("runtime", "gpu", "variant"), "when each part has its own")
    audio = config.preprocessing.audio
    if not audio.mel_bands:
        for name in sorted(audio.model_fields_set & _FEATURE_KEYS):
            report_no_effect(document, (*_AUDIO, name), "without mel_bands")
    variants_and_targets = [gpu.variant or "", gpu.encoder.variant or "", *benchmark.targets]
    if runtime.fixed_dims and not any("fixed" in text for text in variants_and_targets):
        report_no_effect(document, ("runtime", "fixed_dims"), 'without the "fixed" variant')


def check_effects_on_model(document: Document, config: Config, model: Model) -> None:
    """Report the keys that this model, or its task, has no use for."""
    if config.benchmark.data and config.benchmark.input:
        cause = "bench uses benchmark.data and ignores benchmark.input."
        remedy = "Remove one of the two keys."
        document.report("info", "no-effect", ("benchmark", "input"), cause, remedy, at_key=True)
    _check_preprocessing(document, config, model)
    _check_task_keys(document, config)
    if task_entry(config.task).takes_audio and config.transcription.language and not model.parts:
        _report_unused(document, ("transcription", "language"), "a CTC model has one language")
    _check_task_file_keys(document, config)
    _check_batch_sizes(document, config, model)


def _has_tokenizer(config: Config, model: Model) -> bool:
    if config.preprocessing.tokenizer:
        return True
    return any(map(os.path.isfile, default_tokenizer_paths(model.path)))


def _check_resize_steps(document: Document, config: Config) -> None:
    """Only the first of the resizes that keep the aspect ratio is taken."""
    custom = config.preprocessing.custom
    has_edge = custom.shortest_edge or custom.longest_edge
    if custom.edge_multiple and not has_edge:
        path = ("preprocessing", "custom", "edge_multiple")
        report_no_effect(document, path, "without an edge's length")
    if custom.cover and has_edge:
        report_no_effect(document, ("preprocessing", "custom", "cover"), "beside an edge's length")
    if custom.contain and (custom.cover or has_edge):
        path = ("preprocessing", "custom", "contain")
        report_no_effect(document, path, "beside cover or an edge's length")


def _check_audio(document: Document, config: Config, model: Model) -> None:
    audio = config.preprocessing.audio
    if "audio" not in config.preprocessing.model_fields_set or audio.mel_bands:
        return
    port = waveform_input(model.inputs)
    if port is None:
        if not task_entry(config.task).takes_audio:  # For that task, this is an error.
            _report_unused(document, _AUDIO, "the model takes no waveform")
        return
    *_, samples = port.type.shape or (None,)
    if isinstance(samples, int) and "window_seconds" in audio.model_fields_set:
        reason = f"the model takes exactly {samples:,} samples"
        _report_unused(document, (*_AUDIO, "window_seconds"), reason)


def _check_preprocessing(document: Document, config: Config, model: Model) -> None:
    written = config.preprocessing.model_fields_set
    shapes = [port.type.shape for port in model.inputs]
    may_take_image = any(shape is None or len(shape) in _IMAGE_RANKS for shape in shapes)
    if not may_take_image or task_entry(config.task).takes_audio:
        for name in sorted(written & IMAGE_KEYS):
            _report_unused(document, ("preprocessing", name), "the model has no image input")
    _check_resize_steps(document, config)
    _check_audio(document, config, model)
    if "tokenizer" in written and not any(port.may_hold_ids for port in model.inputs):
        _report_unused(document, ("preprocessing", "tokenizer"), "the model takes no token ids")
    for name in ("max_length", "padding"):
        if name in written and not _has_tokenizer(config, model):
            remedy = "Set preprocessing.tokenizer."
            report_no_effect(document, ("preprocessing", name), "without a tokenizer", remedy)


def _used_postprocessing(config: Config) -> set[str]:
    if not config.task:
        return set()
    used = {"unsupported", *task_entry(config.task).postprocessing}
    if "layers" in used and config.postprocessing.layers:  # Layers work on pooled tokens.
        used.update(POOLING_KEYS)
    return used


def _check_task_keys(document: Document, config: Config) -> None:
    task = task_entry(config.task)
    reason = f"the task is {config.task or 'not set'}"
    for section in sorted(TASK_SECTIONS - set(task.sections)):
        for name in sorted(getattr(config, section).model_fields_set):
            _report_unused(document, (section, name), reason)
    for name in sorted(config.postprocessing.model_fields_set - _used_postprocessing(config)):
        _report_unused(document, ("postprocessing", name), reason)
    metric = config.evaluation.metric
    if metric and metric not in task.metrics:
        remedy = f"Choose from: {listing(task.metrics)}." if task.metrics else _REMOVE
        cause = f"There is no metric {metric}, since {reason}."
        document.report("error", "bad-value", ("evaluation", "metric"), cause, remedy)
    if config.evaluation.max_kl is not None and not task.gives_probabilities:
        reason = f"the task {config.task} gives no probabilities"
        _report_unused(document, ("evaluation", "max_kl"), reason)


def _check_task_file_keys(document: Document, config: Config) -> None:
    if is_task_file(config.task or ""):
        for name in sorted(config.evaluation.model_fields_set & {"labels", "labels_are"}):
            _report_unused(document, ("evaluation", name), "the task file reads the labels")
        return
    for name in sorted(config.model_fields_set & {"task_env", "task_files"}):
        report_no_effect(document, (name,), "without a task file")
    if config.serving.allow_paths:
        report_no_effect(document, ("serving", "allow_paths"), "without a task file")


def _batch_size_matters(model: Model, dims: Dims) -> bool:
    """Return whether the batch size changes the shape of any input, once `dims` are set."""
    return resolve_dims(model.inputs, dims, 2) != resolve_dims(model.inputs, dims, 1)


def _check_batch_sizes(document: Document, config: Config, model: Model) -> None:
    if not _batch_size_matters(model, {}):
        reason = "the model has no dynamic batch dimension"
        for section in ("runtime", "serving"):
            if getattr(config, section).batch_size > 1:
                _report_unused(document, (section, "batch_size"), reason)
        return
    if config.runtime.batch_size == 1 or document.has_errors:
        return
    if not _batch_size_matters(model, configured_dims(config, model)):
        reason = "an input's shape or benchmark.dims sets the batch"
        _report_unused(document, ("runtime", "batch_size"), reason)
