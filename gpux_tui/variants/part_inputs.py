"""Real inputs for one part of a model. A decoder's come from running the original."""

from collections.abc import Iterable, Iterator

from gpux_tui.base.jobs import Job
from gpux_tui.engine.spec import SessionSpec
from gpux_tui.inputs.casting import Feeds
from gpux_tui.model.reading import Model
from gpux_tui.model.signature.decoders import read_decoder_part
from gpux_tui.project.project import Project
from gpux_tui.providers.machine import choose_environment
from gpux_tui.providers.targets import CPU_TARGET
from gpux_tui.tasks.opening import task_of
from gpux_tui.workers.session import Session

# Each input of a decoder holds all of the encoder's work, and is written to disk.
_MAX_DECODER_BYTES = 2**29


def _data_files(model: Model) -> list[str]:
    return [str(sidecar.path) for sidecar in model.sidecars]


def _open_original(project: Project, job: Job) -> Session:
    encoder = project.model.parts["encoder"]
    decoder = project.model.parts["decoder"]
    roles = read_decoder_part(decoder, encoder)
    spec = SessionSpec(
        str(encoder.path),
        data_files=_data_files(encoder),
        decoder_part=SessionSpec(str(decoder.path), data_files=_data_files(decoder), decoder=roles),
        whisper=task_of(project).decoder_tokens(),
    )
    environment, _ = choose_environment(CPU_TARGET, job)
    return Session(environment, spec, job)


def part_inputs(
    project: Project, part: str | None, inputs: Iterable[Feeds], job: Job
) -> Iterator[Feeds]:
    """Yield a part's inputs for each of the whole model's.

    Those of a decoder read all the tokens of a transcript.
    """
    if part != "decoder":
        yield from inputs
        return
    with _open_original(project, job) as session:
        for feeds in inputs:
            yield session.decoder_inputs(feeds, False, job)


def calibration_inputs(
    project: Project, part: str | None, inputs: Iterable[Feeds], job: Job
) -> Iterator[Feeds]:
    """Yield a part's inputs, which reach each branch of a merged decoder."""
    if part != "decoder":
        yield from inputs
        return
    parts = project.model.parts
    is_merged = read_decoder_part(parts["decoder"], parts["encoder"]).switch is not None
    total_bytes = 0
    with _open_original(project, job) as session:
        for feeds in inputs:
            runs = [session.decoder_inputs(feeds, False, job)]
            if is_merged:
                runs.append(session.decoder_inputs(feeds, True, job))
            yield from runs
            total_bytes += sum(tensor.nbytes for run in runs for tensor in run.values())
            if total_bytes > _MAX_DECODER_BYTES:
                return
