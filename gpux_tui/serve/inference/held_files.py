"""What a predictor takes from a project's files besides the model."""

from dataclasses import replace
from pathlib import Path

from gpux_tui.base.errors import GpuxError, MissingFile, explain
from gpux_tui.base.files import stamp
from gpux_tui.base.jobs import Job
from gpux_tui.inputs.sources import from_file
from gpux_tui.inputs.text.feeds import takes_tokens
from gpux_tui.inputs.text.tokenizer_files import hold_tokenizer, tokenizer_places
from gpux_tui.project.project import HeldTokenizer, Project
from gpux_tui.tasks.opening import task_of


def with_tokenizer(project: Project, job: Job, last: HeldTokenizer | None) -> Project:
    """Return the project with its tokenizer held in memory.

    `last` is the tokenizer that is serving. If it works, it is an error for the new one to be bad
    or gone.
    """
    if not takes_tokens(project):
        return project
    held = hold_tokenizer(project)
    if last and not last.error:
        if held.error:
            raise held.error
        if held.source is None and last.source in tokenizer_places(project):
            remedy = "Put it back, or restart the server to do without it."
            raise MissingFile(f"The tokenizer {last.source} no longer exists.", remedy)
    if held.error:
        job.warn(f"Requests with text will fail. {held.error}")
        if isinstance(held.source, str):
            # The hub may answer later, so each text tries again.
            return project
    return replace(project, tokenizer=held)


def with_usable_input(project: Project, job: Job) -> Project:
    """Drop benchmark.input with a warning if it cannot be read, since only a warm-up needs it."""
    benchmark = project.config.benchmark
    try:
        if benchmark.input:
            from_file(project, project.path(benchmark.input))
    except (GpuxError, OSError) as error:
        job.warn("benchmark.input cannot be used, so inputs are generated. " + explain(error))
        benchmark = benchmark.model_copy(update={"input": None})
        return replace(project, config=project.config.model_copy(update={"benchmark": benchmark}))
    return project


def files_to_watch(project: Project) -> list[Path]:
    """Return the files of the tokenizer and the task, and a benchmark.input that is missing."""
    files = tokenizer_places(project) if takes_tokens(project) else []
    files += task_of(project).settings_files().values()
    input_name = project.config.benchmark.input
    if input_name and not stamp(project.path(input_name)):
        files.append(project.path(input_name))
    return files
