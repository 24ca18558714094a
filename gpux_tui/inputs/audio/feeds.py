"""From a window of audio to a model's inputs."""

from pathlib import Path

import numpy as np

from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.step_clock import timed_step
from gpux_tui.inputs.audio.features import log_mel
from gpux_tui.inputs.audio.recording import open_recording
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.unsupported import refusal
from gpux_tui.model.signature.audio import features_input, waveform_input
from gpux_tui.model.types import Port
from gpux_tui.project.project import Project

_VARIANCE_FLOOR = 1e-7
_MIN_SECONDS = 0.1  # The first convolutions of a model need some samples.
_RATE_INPUTS = ("sr", "rate", "sample_rate", "sampling_rate")


def takes_audio(project: Project) -> bool:
    """Return whether the task or the config says that the model's items are recordings."""
    is_configured = "audio" in project.config.preprocessing.model_fields_set
    return project.task_entry.takes_audio or is_configured


def _audio_input(project: Project) -> Port:
    ports = project.model.inputs
    has_features = project.config.preprocessing.audio.mel_bands is not None
    port = features_input(ports) if has_features else waveform_input(ports)
    if port is None:
        raise InputError(
            "It is audio, and the model has no input for a waveform.",
            "If it takes Whisper's features, set preprocessing.audio.mel_bands.",
        )
    return port


def _fixed_samples(project: Project) -> int | None:
    if project.config.preprocessing.audio.mel_bands:
        return None
    *_, size = _audio_input(project).type.shape or (None,)
    return size if isinstance(size, int) else None


def window_samples(project: Project) -> int:
    """Return the most samples that one run takes."""
    return _fixed_samples(project) or project.config.preprocessing.audio.window_samples


def _companion(port: Port, heard: int, length: int, rate: int) -> np.ndarray | None:
    """Return the value of an input that describes the waveform, such as its length."""
    name = port.name.lower()
    rank = len(port.type.shape or ())
    if "mask" in name and rank == 2:
        return (np.arange(length) < heard).astype(port.type.dtype)[np.newaxis]
    if "len" in name and rank <= 1:
        # SpeechBrain gives a length as a share of the longest.
        value = heard / length if "float" in port.type.dtype else heard
        return np.full((1,) * rank, value, port.type.dtype)
    if name in _RATE_INPUTS and rank <= 1:
        return np.full((1,) * rank, rate, port.type.dtype)
    return None


def _waveform_feeds(project: Project, port: Port, samples: np.ndarray) -> Feeds:
    rate = project.config.preprocessing.audio.sample_rate
    length = _fixed_samples(project) or max(len(samples), round(_MIN_SECONDS * rate))
    padded = np.pad(samples, (0, length - len(samples))).astype(port.type.dtype)
    leading_axes = len(port.type.shape or ("batch", "samples")) - 1
    feeds = {port.name: padded.reshape(*[1] * leading_axes, length)}
    for other in project.model.inputs:
        value = _companion(other, len(samples), length, rate)
        if other is not port and value is not None:
            feeds[other.name] = value
    return feeds


def audio_feeds(project: Project, samples: np.ndarray) -> Feeds:
    """Return the inputs for at most `window_samples` samples."""
    preprocessing = project.config.preprocessing
    if preprocessing.unsupported:
        raise InputError(*refusal(project, "preprocessing", preprocessing.unsupported))
    settings = preprocessing.audio
    port = _audio_input(project)
    with timed_step("features"):
        if settings.normalize:
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + _VARIANCE_FLOOR)
        if settings.mel_bands is None:
            return _waveform_feeds(project, port, samples)
        return {port.name: log_mel(samples, settings)[np.newaxis].astype(port.type.dtype)}


def encode_audio(project: Project, source: Path | bytes, job: Job) -> Feeds:
    """Return the inputs of one run, which has the start of a long recording."""
    settings = project.config.preprocessing.audio
    count = window_samples(project)
    with open_recording(source, settings.sample_rate, job) as recording:
        samples = recording.peek(count + 1)
    if not takes_audio(project):
        job.warn(
            f"The audio is given as mono at {settings.sample_rate:,} Hz, from -1 to 1. If the "
            "model needs something else, set preprocessing.audio."
        )
    if len(samples) > count:
        job.warn(f"One run takes only the first {count / settings.sample_rate:g} s of the audio.")
    return audio_feeds(project, samples[:count])
