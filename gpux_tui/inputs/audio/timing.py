"""The audio that a timed run stands for: its seconds, and the tokens of a generated window."""

from pathlib import Path

import numpy as np

from gpux_tui.base.jobs import Job
from gpux_tui.engine.spec import FORCED_INPUT
from gpux_tui.inputs.audio.feeds import takes_audio, window_samples
from gpux_tui.inputs.audio.recording import open_recording
from gpux_tui.inputs.casting import Feeds
from gpux_tui.model.signature.audio import waveform_input
from gpux_tui.project.project import Project

_TOKENS_PER_SECOND = 3  # This is about 140 words a minute, with their punctuation.


def forced_tokens(project: Project) -> Feeds:
    """Return what makes a decoder take the steps of usual speech. Noise would stop it at once."""
    if not project.model.parts:
        return {}
    count = round(_TOKENS_PER_SECOND * project.config.preprocessing.audio.window_seconds)
    return {FORCED_INPUT: np.arange(max(count, 1), dtype=np.int64)[np.newaxis]}


def seconds_in_tensors(project: Project, feeds: Feeds, are_generated: bool) -> float | None:
    """Return None if they are no audio, or are real features, whose padding cannot be told."""
    if not takes_audio(project):
        return None
    settings = project.config.preprocessing.audio
    if settings.mel_bands:
        return settings.window_seconds if are_generated else None
    port = waveform_input(project.model.inputs)
    if port is None or port.name not in feeds:
        return None
    return np.size(feeds[port.name]) / settings.sample_rate


def seconds_in_first_window(project: Project, file: Path) -> float:
    rate = project.config.preprocessing.audio.sample_rate
    with open_recording(file, rate, Job()) as recording:
        return len(recording.peek(window_samples(project))) / rate
