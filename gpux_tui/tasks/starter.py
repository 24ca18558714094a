"""The text of a first task file, which works on a project's model and on a row of its data."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from gpux_tui.base.jobs import Job
from gpux_tui.base.text import listing
from gpux_tui.datasets.cells import fold, is_list, is_number
from gpux_tui.inputs.filenames import IMAGE_SUFFIXES
from gpux_tui.inputs.items import row_shape, row_size
from gpux_tui.model.types import Port
from gpux_tui.project.project import Project

# Every name from a model or from data is written with repr, so that it cannot become code.
Cells = Mapping[str, Any]
_LABEL_NAMES = ("label", "target", "class", "y")
_ID_NAMES = ("", "id", "index", "unnamed: 0")
_ID_ENDINGS = (" id", " no", " number")
_IMAGE_RANK = 4
_COLOUR_MODES = {3: "RGB", 1: "L"}
_USUAL_IMAGE_SIDE = 224
_LINE_WIDTH = 96

_HEADER = '''\
"""What the model's inputs and outputs mean. Each function is optional.

A row is a dict of your data's cells: text from a CSV, and their own types from other formats.
The functions run in the data's folder, so a path in a cell opens as it is.
"""'''
_NUMBERS = '''\
def numbers(cell):
    """Read a number or a list of them, which a CSV holds as text."""
    if cell is None or cell == "":
        cell = np.nan
    elif isinstance(cell, str):
        try:
            cell = json.loads(cell)
        except ValueError:  # JSON has no numbers such as .5 or 007.
            cell = float(cell)
    return np.asarray(cell)'''
_PIXELS = '''\
def pixels(cell, mode, width, height):
    """Read an image as height, width and channels. Resize and normalize it as in training."""
    if isinstance(cell, dict):  # The hub's data sets hold an image's bytes or its path.
        cell = cell["bytes"] or cell["path"]
    image = Image.open(io.BytesIO(cell) if isinstance(cell, bytes) else cell).convert(mode)
    size = (width or round(image.width * height / image.height), height)
    return np.atleast_3d(image.resize(size, Image.Resampling.BILINEAR))'''
_PREPROCESS = '''\
def preprocess(row):
    """Return the inputs of one run, batch axis included."""
    return {{
{entries}
    }}'''
_NO_PREPROCESS = """\
# With no preprocess, rows are read as the preprocessing in gpux.yml says. To do that yourself:
#
# def preprocess(row):
#     return {{{entries}}}  # arrays, batch axis included"""
_POSTPROCESS = '''\
def postprocess(outputs, row):
    """Return the prediction, which may be any JSON object. Arrays may stay arrays."""
    return {{
{entries}
    }}'''
_METRIC = """\
# With no metric, eval and tune check that a target's predictions agree with the original's.
# With one, they also check how good those are. This one is the mean absolute error:
#
# HIGHER_IS_BETTER = False
#
#
# def metric(predictions, rows):
#     pairs = zip(predictions, rows)
#     return np.mean([np.abs(p[{output!r}] - float(row[{label!r}])).mean() for p, row in pairs])
#
#
# By default, texts and whole numbers agree if they are equal, and floats if they are close.
#
# def agrees(prediction, reference):
#     return np.allclose(prediction[{output!r}], reference[{output!r}], atol=0.1)"""


def _is_image(cell: Any) -> bool:
    if isinstance(cell, Mapping):
        return "bytes" in cell
    return isinstance(cell, bytes) or str(cell).lower().endswith(IMAGE_SUFFIXES)


def _holds_list(cell: Any) -> bool:
    return is_list(cell) or (isinstance(cell, str) and cell.lstrip().startswith("["))


def _holds_number(cell: Any) -> bool:
    if isinstance(cell, str):
        return is_number(cell) or not cell.strip()
    return hasattr(cell, "__float__") and not is_list(cell)


def _channel_axis(port: Port) -> int | None:
    shape = port.type.shape or ()
    if len(shape) != _IMAGE_RANK:
        return None
    return next((axis for axis in (1, 3) if shape[axis] in _COLOUR_MODES), None)


def _cell(column: str, lone_name: str) -> str:
    """Return code for a cell that a file or a text, when it comes alone, has by another name."""
    if column == lone_name:
        return f"row[{column!r}]"
    return f"row[{column!r} if {column!r} in row else {lone_name!r}]"


def _image_input(port: Port, channel_axis: int, column: str) -> str:
    shape: list[Any] = list(port.type.shape or ())
    mode = _COLOUR_MODES[shape.pop(channel_axis)]
    height, width = (size if isinstance(size, int) else None for size in shape[1:])
    if height is None:
        height = width = width or _USUAL_IMAGE_SIDE
    code = f"pixels({_cell(column, 'image')}, {mode!r}, {width}, {height})"
    if channel_axis == 1:
        code += ".transpose(2, 0, 1)"
    return f"{code}[None] / 255" if "float" in port.type.dtype else f"{code}[None]"


def _shaped(code: str, port: Port) -> str:
    """Return code that gives an array the axes of its input."""
    shape = port.type.shape
    if shape is None:
        return f"np.atleast_2d({code})"
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    if shape and row_shape(port) != shape and sizes[0] < 0:
        sizes[0] = 1
    if sizes.count(-1) > 1:
        return f"np.array({code}, ndmin={len(shape)})"
    return f"{code}.reshape({tuple(sizes)})"


def _feature_names(port: Port, cells: Cells) -> list[str]:
    """Return the columns of single numbers. Of too many, those like "user id" are left out."""
    names = [name for name, cell in cells.items() if _holds_number(cell)]
    names = [name for name in names if fold(name) not in (*_LABEL_NAMES, *_ID_NAMES)]
    size = row_size(port)
    if size and len(names) > size:
        names = [name for name in names if not fold(name).endswith(_ID_ENDINGS)]
    return names


class _Preprocess:
    """It writes the code for each input, and notes what that code needs."""

    def __init__(self, ports: Sequence[Port], cells: Cells) -> None:
        self._cells = cells
        self._has_one_input = len(ports) == 1
        self.features: list[str] = []
        self.spare_columns: list[str] = []  # The input has no room for these.
        self.entries = [f"        {port.name!r}: {self._code(port)}," for port in ports]

    def _column(self, name: str, others: Sequence[str]) -> str | None:
        """Return the column that has this name, or else one of the others for an only input."""
        for column in self._cells:
            if fold(column) == fold(name):
                return column
        others = [column for column in others if fold(column) not in _LABEL_NAMES]
        return others[0] if others and self._has_one_input else None

    def _code(self, port: Port) -> str:
        cells = self._cells
        if port.type.container:
            return f"row[{port.name!r}]"
        if port.type.dtype == "string":
            column = self._column(port.name, ["text"] if "text" in cells else list(cells))
            cell = f"row[{column or port.name!r}]"
            if self._has_one_input:
                cell = _cell(column or port.name, "text")
            return _shaped(f"np.array({cell}, object)", port)
        images = [name for name, cell in cells.items() if _is_image(cell)]
        channel_axis = _channel_axis(port)
        if channel_axis and (images or not cells):
            column = "image" if "image" in images or not images else images[0]
            return _image_input(port, channel_axis, column)
        column = self._column(port.name, [name for name in cells if _holds_list(cells[name])])
        if column is None and self._has_one_input:
            names = _feature_names(port, cells)
            self.features = names[: row_size(port)]
            self.spare_columns = names[len(self.features) :]
        if self.features:
            return _shaped("np.array([numbers(row[name]) for name in FEATURES])", port)
        return _shaped(f"numbers(row[{column or port.name!r}])", port)


def _output_entry(port: Port, batch_sizes: set[Any]) -> str:
    """Take the one row out of an output whose first axis is the batch."""
    shape = port.type.shape
    has_batch = port.type.container == "sequence of map" or bool(shape and shape[0] in batch_sizes)
    return f"        {port.name!r}: outputs[{port.name!r}]{'[0]' if has_batch else ''},"


def _features_constant(names: Sequence[str]) -> str:
    lines = [""]
    for name in names:
        if lines[-1] and len(lines[-1]) + len(repr(name)) > _LINE_WIDTH:
            lines.append("")
        lines[-1] += f"{name!r}, "
    listed = textwrap.indent("\n".join(line.rstrip() for line in lines), "    ")
    return f"# The model takes these columns, in this order.\nFEATURES = [\n{listed}\n]"


def _has_preprocessing(project: Project) -> bool:
    """Return whether gpux.yml knows the model's own steps, which a guess would only spoil."""
    settings = project.config.preprocessing
    return bool(settings.model_fields_set) and not settings.unsupported


def starter_text(project: Project, cells: Cells, job: Job) -> str:
    """`cells` are those of one row of the data, if there is any."""
    model = project.model
    standard_imports = []
    imports = ["import numpy as np"]
    parts = []
    if _has_preprocessing(project):
        entries = ", ".join(f"{port.name!r}: ..." for port in model.inputs)
        parts.append(_NO_PREPROCESS.format(entries=entries))
    else:
        preprocess = _Preprocess(model.inputs, cells)
        code = "\n".join(preprocess.entries)
        if preprocess.features:
            parts.append(_features_constant(preprocess.features))
        if preprocess.spare_columns:
            job.warn(
                f"The starter gives the model {listing(preprocess.features)}, and has no room for "
                f"{listing(preprocess.spare_columns)}. Check FEATURES in it."
            )
        if "pixels(row" in code:
            standard_imports.append("import io")
            imports.append("from PIL import Image")
            parts.append(_PIXELS)
        if "numbers(row" in code:
            standard_imports.append("import json")
            parts.append(_NUMBERS)
        parts.append(_PREPROCESS.format(entries=code))

    batch_sizes = {1, *(port.type.shape[0] for port in model.inputs if port.type.shape)}
    batch_sizes = {size for size in batch_sizes if size == 1 or not isinstance(size, int)}
    outputs = [_output_entry(port, batch_sizes) for port in model.outputs]
    parts.append(_POSTPROCESS.format(entries="\n".join(outputs)))
    label = next((name for name in cells if fold(name) in _LABEL_NAMES), "label")
    parts.append(_METRIC.format(output=model.outputs[0].name, label=label))
    head = [_HEADER, "\n".join(standard_imports), "\n".join(imports)]
    return "\n\n\n".join(["\n\n".join(filter(None, head)), *parts]) + "\n"
