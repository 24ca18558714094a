"""What the Model pane can write to files."""

from collections.abc import Sequence
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import write_atomically
from gpux_tui.model.analysis.operators import operator_config
from gpux_tui.model.extracting import extract
from gpux_tui.model.graph import Node
from gpux_tui.model.reading import Model
from gpux_tui.ui.dialogs import Field, Form
from gpux_tui.ui.panes.explorer.survey import Survey

# An export's kind is its index in the menu, and in the tuples below.
_SUBGRAPH = 0
_OPERATORS = 1
EXPORTS = (
    "The part between tensors, as a runnable model",
    "The operators and types, for a reduced ONNX Runtime build",
    "The last profile, as a trace for Perfetto",
)
_FILE_NAMES = ("part.onnx", "required_operators.config", "trace.json")


def export_form(kind: int, node: Node | None) -> Form:
    file_field = Field("File", _FILE_NAMES[kind])
    if kind != _SUBGRAPH:
        return Form(EXPORTS[kind], file_field)
    last_tensor = node.outputs[0].name if node and node.outputs else ""
    return Form(
        EXPORTS[kind],
        Field("From these tensors, separated by commas", hint="the model's inputs"),
        Field("To these tensors", last_tensor, hint="the model's outputs"),
        file_field,
    )


def _tensor_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    return [name for name in names if name]


def _refuse_existing(path: Path) -> None:
    """Raise for any file that exists. This is stricter than `protect`, and needs no project."""
    if path.resolve().exists():
        raise GpuxError(f"{path} exists.", "Choose another name.")


def export(survey: Survey, kind: int, values: Sequence[str], whole: Model | None = None) -> Path:
    """Write what the values of `export_form` ask for, and return the file's path."""
    path = Path(values[-1]).expanduser().absolute()
    _refuse_existing(path)
    if kind == _SUBGRAPH:
        _refuse_existing(Path(f"{path}.data"))
        inputs, outputs, _ = values
        extract(survey.model, _tensor_names(inputs), _tensor_names(outputs), path)
    elif kind == _OPERATORS:
        # A runtime that is built for one part could not run the other.
        model = whole if whole and survey.part and not survey.original else survey.model
        write_atomically(path, operator_config(model).encode())
    elif survey.profiles:
        write_atomically(path, survey.profiles[0].trace())
    else:
        raise GpuxError("There is no profile yet.", "Press p to make one.")
    return path
