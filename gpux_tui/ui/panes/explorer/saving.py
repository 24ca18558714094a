"""What the Model pane can write to files, and the optimized graph that it can show."""

from collections.abc import Sequence
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import write_atomically
from gpux_tui.base.home import cache_path
from gpux_tui.base.jobs import Job
from gpux_tui.model.analysis.operators import operator_config
from gpux_tui.model.extracting import extract
from gpux_tui.model.graph import Node
from gpux_tui.model.reading import read_model
from gpux_tui.profile.profiler import save_optimized
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET
from gpux_tui.ui.dialogs import Field, Form
from gpux_tui.ui.panes.explorer.survey import Survey

EXPORTS = (
    "The part between tensors, as a runnable model",
    "The operators and types, for a reduced ONNX Runtime build",
    "The last profile, as a trace for Perfetto",
)
_FILES = ("part.onnx", "required_operators.config", "trace.json")


def export_form(kind: int, node: Node | None) -> Form:
    ends = [
        Field("From these tensors, apart by commas", hint="the model's inputs"),
        Field(
            "To these tensors",
            node.outputs[0].name if node and node.outputs else "",
            "the model's outputs",
        ),
    ]
    return Form(EXPORTS[kind], *(ends if kind == 0 else ()), Field("File", _FILES[kind]))


def export(survey: Survey, kind: int, values: Sequence[str]) -> Path:
    *tensors, name = values
    path = Path(name).expanduser().absolute()
    # Refusing every existing file is stricter than `protect`, and needs no project.
    for written in (path, Path(f"{path}.data")) if kind == 0 else (path,):
        if written.resolve().exists():
            raise GpuxError(f"{written} exists.", "Choose another name.")
    if kind == 0:
        starts, ends = (
            [word.strip() for word in line.split(",") if word.strip()] for line in tensors
        )
        extract(survey.model, starts, ends, path)
    elif kind == 1:
        write_atomically(path, operator_config(survey.model).encode())
    elif survey.profiles:
        write_atomically(path, survey.profiles[0].trace())
    else:
        raise GpuxError("There is no profile yet.", "Press p to make one.")
    return path


def survey_optimized(project: Project, original: Survey, job: Job) -> Survey:
    """As ONNX Runtime optimizes it for CPU. Only the latest is kept on disk."""
    path = cache_path("optimized", "optimized.onnx")
    save_optimized(project, CPU_TARGET, path, job)
    return Survey(read_model(path, original.model.dims), original.model)
