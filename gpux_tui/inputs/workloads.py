"""The inputs on which a model is timed and compared, whether given or generated."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol

from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_dims, plural
from gpux_tui.engine.spec import FORCED_INPUT, Decoder
from gpux_tui.engine.workload import RepeatedRuns, Workload
from gpux_tui.inputs.audio.timing import forced_tokens, seconds_in_first_window, seconds_in_tensors
from gpux_tui.inputs.casting import (
    Feeds,
    empty_cache_dims,
    fill_in,
    first_step_inputs,
)
from gpux_tui.inputs.items import Item
from gpux_tui.inputs.kinds import holds_audio
from gpux_tui.inputs.sources import complete, from_file, from_typed, read_typed
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import (
    Dims,
    canonical_dims,
    dims_of,
    dynamic_axes,
    free_dims,
    is_batch,
)
from gpux_tui.model.signature.random_inputs import generate_inputs
from gpux_tui.model.types import Port
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import Target
from gpux_tui.workers.session import Outputs, Session


class Planned(Protocol):
    """The part of a `Plan` that a workload needs."""

    @property
    def target(self) -> Target: ...

    @property
    def model(self) -> Model: ...

    def require_decoder(self) -> Decoder: ...


class Loaded(Protocol):
    """The part of a `Runner` that a workload needs."""

    def run(self, feeds: Feeds, job: Job) -> object: ...

    def generator(self, job: Job) -> Session: ...


class FirstRun(NamedTuple):
    outputs: Outputs | None  # These are the outputs for the first of the judged inputs.
    milliseconds: float
    extra_timeout: float = 0  # A timed run may take this many seconds more than the config allows.


@dataclass(frozen=True)
class Inputs:
    """What is timed: single runs on these inputs, unless a subclass has other work."""

    feeds: Feeds
    dims: Dims
    generated: bool  # It is true even if only some of the inputs were generated.
    invented: tuple[str, ...] = ()  # These inputs were generated.
    chosen: Dims = field(default_factory=dict)  # The user or a real input set these sizes.
    guessed: tuple[str, ...] = ()  # These dimensions may be changed if the model does not run.
    others: tuple[Feeds, ...] = ()  # This is the rest of a sample of data, which is timed in turn.
    sequence: tuple[Feeds, ...] = ()  # These rows have the data's shapes, in the data's order.
    items: tuple[Item, ...] = ()  # A sample of data has the item of each of `judged`.
    shapes_vary: bool = False  # The data has other shapes, even if there was time for only one.
    seconds: tuple[float, ...] = ()  # For audio, this is the true length of each of `judged`.
    # A server may join several requests for such work.
    is_served_in_batches: ClassVar[bool] = True

    @property
    def judged(self) -> list[Feeds]:
        """Return the inputs on which tensors are compared."""
        return [self.feeds, *self.others]

    @property
    def audio_seconds(self) -> float | None:
        """Return the mean length of the audio in a timed run."""
        return sum(self.seconds) / len(self.seconds) if self.seconds else None

    def describe_audio(self) -> str | None:
        """Describe the audio of a single input, if it is any."""
        if self.audio_seconds is None:
            return None
        kind = "generated audio" if self.generated else "audio"
        text = f"{self.audio_seconds:.3g} s of {kind}"
        if self.generated and self.dims:
            text += f" ({format_dims(self.dims)})"
        if FORCED_INPUT in self.feeds:
            tokens = plural(self.feeds[FORCED_INPUT].size, "token")
            text += f", with the decoder held to {tokens}, as in usual speech"
        return text

    @property
    def remark(self) -> str:
        """Return words to end a sentence about a run."""
        if not self.generated:
            return ""
        if audio := self.describe_audio():
            return f", on {audio}"
        return f", on generated inputs {format_dims(self.dims)}".rstrip()

    def workload(self, plan: Planned) -> Workload:
        """Return the work for the worker to time, or raise an error if the plan cannot do it."""
        target = plan.target
        stays_on_device = target.io == "device"
        return RepeatedRuns(self.feeds, target.streams or 1, stays_on_device, list(self.others))

    def first_run(self, session: Session, timeout: float | None, job: Job) -> FirstRun:
        return FirstRun(*session.run(self.feeds, timeout, job))

    def try_on(self, runner: Loaded, job: Job) -> None:
        """Do the work once, so that the runner falls back if its provider cannot."""
        runner.run(self.feeds, job)

    def describe(self, project: Project, data_name: str) -> str:
        """Describe a sample of the named data."""
        if self.seconds:
            return self._describe_recordings(project, data_name)
        if self.shapes_vary and not self.others:
            return f"one typical row of {data_name}"
        if not self.others:
            return f"one row of {data_name}, whose rows all have the same shape"
        all_dims = [dims_of(project.model.inputs, feeds) for feeds in self.judged]
        text = f"{len(all_dims)} rows of {data_name}, one at a time"
        for name in self.dims:
            sizes = [dims[name] for dims in all_dims]
            if min(sizes) < max(sizes):
                text += f", {name} {min(sizes)} to {max(sizes)}"
        return text

    def _describe_recordings(self, project: Project, data_name: str) -> str:
        shortest = f"{min(self.seconds):.3g}"
        longest = f"{max(self.seconds):.3g}"
        lengths = longest if shortest == longest else f"{shortest} to {longest}"
        text = f"{plural(len(self.seconds), 'row')} of {data_name}, with {lengths} s of audio"
        if max(self.seconds) >= project.config.preprocessing.audio.window_seconds:
            text += " (the first window of a longer recording)"
        return text


def given_inputs(project: Project, feeds: Feeds, job: Job) -> Inputs:
    """Return the user's inputs alone, with nothing generated."""
    feeds = complete(project, feeds, job)
    return Inputs(feeds, dims_of(project.model.inputs, feeds), generated=False)


def make_inputs(
    project: Project,
    dims: Mapping[str, int],
    typed: str | None = None,
    seed: int = 0,
    job: Job | None = None,
) -> Inputs:
    """Return the user's inputs or else the config's, with generated values for any others.

    The sizes are a first guess. `session.working_inputs` finds sizes that run.
    """
    ports = project.model.inputs
    real = _real_inputs(project, dims, typed, job)
    chosen = project.chosen_dims({**dims, **dims_of(ports, real)})
    # A decoder's real input is its first step, so its cache is empty unless it was given a size.
    caches = first_step_inputs(ports, real) if real else []
    if caches and empty_cache_dims(caches).keys().isdisjoint(chosen):
        real |= fill_in(ports, real, caches)
        chosen |= dims_of(ports, real)
    inputs = _generate(project, real, chosen, seed)
    recording = _input_recording(project, typed) if real else None
    if recording:
        return replace(inputs, seconds=(seconds_in_first_window(project, recording),))
    return inputs


def _input_recording(project: Project, typed: str | None) -> Path | None:
    """Return the audio file that is the typed input, or else the config's."""
    if typed:
        given = read_typed(project, typed, None, words_are_text=False)
    else:
        given = project.path(project.config.benchmark.input or "")
    is_file = isinstance(given, Path) and given.is_file()
    return given if is_file and not project.task_code and holds_audio(project, given) else None


def resize_inputs(project: Project, inputs: Inputs, sizes: Dims, seed: int = 0) -> Inputs:
    """Keep the real inputs, and generate the others again at these sizes and from this seed."""
    real = {name: value for name, value in inputs.feeds.items() if name not in inputs.invented}
    return _generate(project, real, inputs.chosen | sizes, seed)


def _real_inputs(
    project: Project, dims: Mapping[str, int], typed: str | None, job: Job | None
) -> Feeds:
    """Return the typed input, or else the config's if it has the sizes that are asked for."""
    ports = project.model.inputs
    configured = project.config.benchmark.input
    real: Feeds = {}
    if typed:
        real = from_typed(project, typed, job)
    elif configured:
        real = from_file(project, project.path(configured), job)
    actual = dims_of(ports, real)
    for name, size in canonical_dims(ports, dims).items():
        if name not in actual or actual[name] == size:
            continue
        if typed:
            cause = f"The input has {name}={actual[name]}, so it cannot be {size}."
            raise InputError(cause, "Leave out the dimension or the input.")
        return {}  # What is asked for now overrides the config's input.
    return real


def _generate(project: Project, real: Feeds, chosen: Dims, seed: int) -> Inputs:
    sizes = project.dims(chosen)
    generated = generate_inputs(project.model, sizes, seed, skip=real)
    generated_ports = [port for port in project.model.inputs if port.name in generated]
    feeds = {**real, **generated}
    if generated:
        feeds |= forced_tokens(project)
    seconds = seconds_in_tensors(project, feeds, are_generated=bool(generated))
    return Inputs(
        feeds=feeds,
        seconds=(seconds,) if seconds else (),
        dims=sizes,
        generated=bool(generated),
        invented=tuple(generated),
        chosen=chosen,
        guessed=_guessed_dims(project, generated_ports, chosen),
    )


def _guessed_dims(project: Project, generated_ports: list[Port], chosen: Dims) -> tuple[str, ...]:
    """Return the dimensions of generated inputs whose sizes nobody chose."""
    open_dims = set(free_dims(project.model.inputs)) - chosen.keys()
    if project.config.runtime.batch_size > 1:  # That setting chooses the size of each first axis.
        open_dims -= {name for _, axis, name in dynamic_axes(generated_ports) if axis == 0}
    return tuple(
        name for name in free_dims(generated_ports) if name in open_dims and not is_batch(name)
    )
