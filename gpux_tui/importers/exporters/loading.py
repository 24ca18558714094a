"""Loading a model's file in its framework."""

from importlib import import_module
from pathlib import Path

from .errors import explaining_failure
from .given_shapes import given_dimensions
from .naming import name_inputs
from .request import ExportRequest, Say
from .source_model import SourceModel

# This gives the module and the function for each format. A module is imported only when it is
# needed, since it may import packages that another framework's Python lacks.
_LOADERS = {
    "pt2": ("from_pt2", "load_program"),
    "torchscript": ("from_torchscript", "load_torchscript"),
    "savedmodel": ("from_tensorflow", "load_saved_model"),
    "keras": ("from_tensorflow", "load_keras"),
}


def load_source(request: ExportRequest, say: Say) -> SourceModel:
    """Load the model, and give the dimensions of its inputs their final names."""
    module_name, function_name = _LOADERS[request.format]
    with explaining_failure(
        f"Cannot load {Path(request.source).name}",
        "Check that the file is complete, and set --python to the environment that saved it.",
    ):
        module = import_module(f".{module_name}", __package__)
        model = getattr(module, function_name)(request)
    say(f"running it in {model.framework}")
    return name_inputs(model, given_dimensions(request), request.dims)
