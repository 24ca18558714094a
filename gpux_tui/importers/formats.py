"""The formats that `convert` takes, and how to tell them by their content."""

import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import require_file
from gpux_tui.checkpoints.checkpoint import CONFIG, Checkpoint
from gpux_tui.checkpoints.sentence_model import MODULES
from gpux_tui.checkpoints.settings_files import as_dict
from gpux_tui.providers.installer import TORCH_SIZE_NOTE

_MAGIC_LENGTH = 4
_PICKLE_MAGIC = b"\x80\x02\x8a\x0a"  # torch.save began a file so before it wrote zip files.
_HDF5_MAGIC = b"\x89HDF"


@dataclass(frozen=True)
class Framework:
    title: str
    packages: tuple[str, ...]  # These are the requirements to install.
    install_note: str = ""


PYTORCH = Framework("PyTorch", ("torch>=2.6", "onnx", "onnxscript"), TORCH_SIZE_NOTE)
TRANSFORMERS_LIBRARY = Framework(
    "Transformers",
    (
        *PYTORCH.packages,
        "transformers>=5,<6",
        "sentence-transformers>=6,<7",
        "pillow",
        "onnxruntime-genai>=0.11,<1; sys_platform != 'darwin' or platform_machine == 'arm64'",
    ),
    PYTORCH.install_note,
)
_TIMM_PACKAGE = "timm>=1.0.20,<2"
TIMM_LIBRARY = Framework("timm", (*PYTORCH.packages, _TIMM_PACKAGE), PYTORCH.install_note)
EXECUTORCH = Framework("ExecuTorch", ("executorch>=1.6",), PYTORCH.install_note)
TENSORFLOW = Framework(
    "TensorFlow",
    (
        "tensorflow-cpu; platform_machine == 'x86_64' and sys_platform == 'linux'",
        "tensorflow; platform_machine != 'x86_64' or sys_platform != 'linux'",
        "tf2onnx>=1.17",
    ),
)


@dataclass(frozen=True)
class SourceFormat:
    name: str
    title: str
    framework: Framework
    modules: tuple[str, ...]  # A Python that has these can convert the format.


PT2 = SourceFormat("pt2", "a PyTorch exported program", PYTORCH, ("torch", "onnx", "onnxscript"))
PT2_FOR_EXECUTORCH = replace(PT2, framework=EXECUTORCH, modules=("torch", "executorch"))
TORCHSCRIPT = SourceFormat("torchscript", "TorchScript", PYTORCH, ("torch", "onnx"))
TRANSFORMERS = SourceFormat(
    "transformers",
    "a transformers checkpoint",
    TRANSFORMERS_LIBRARY,
    ("torch", "transformers", "onnx", "onnxscript"),
)
SENTENCE_TRANSFORMERS = replace(
    TRANSFORMERS,
    title="a sentence-transformers checkpoint",
    modules=(*TRANSFORMERS.modules, "sentence_transformers"),
)
TRANSFORMERS_WITH_TIMM = replace(
    TRANSFORMERS,
    title="a transformers checkpoint with a backbone of timm",
    framework=replace(
        TRANSFORMERS_LIBRARY, packages=(*TRANSFORMERS_LIBRARY.packages, _TIMM_PACKAGE)
    ),
    modules=(*TRANSFORMERS.modules, "timm"),
)
TIMM = SourceFormat("timm", "a timm checkpoint", TIMM_LIBRARY, (*PT2.modules, "timm"))
SAVED_MODEL = SourceFormat("savedmodel", "a SavedModel", TENSORFLOW, ("tensorflow", "tf2onnx"))
KERAS = SourceFormat("keras", "a Keras model", TENSORFLOW, ("tensorflow", "keras", "tf2onnx"))


def _has_timm_backbone(config: dict[str, Any]) -> bool:
    if config.get("model_type") in ("timm_backbone", "timm_wrapper"):
        return True
    if config.get("backbone") and config.get("use_timm_backbone", True):
        return True
    sections = [as_dict(value) for value in config.values()]
    return any(section.get("model_type") and _has_timm_backbone(section) for section in sections)


def format_of(checkpoint: Checkpoint) -> SourceFormat:
    """Return the checkpoint's format, which decides the library that it is checked against."""
    if checkpoint.timm:
        return TIMM
    if checkpoint.sentence_model.modules:
        return SENTENCE_TRANSFORMERS
    return TRANSFORMERS_WITH_TIMM if _has_timm_backbone(checkpoint.config) else TRANSFORMERS


def _archive_members(path: Path) -> set[str]:
    """Return the names in a zip file, both with and without the top folder that PyTorch adds."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = set(archive.namelist())
    except zipfile.BadZipFile:
        return set()
    return names | {name.partition("/")[2] for name in names}


def _detect_folder_format(folder: Path) -> SourceFormat:
    if (folder / "saved_model.pb").is_file() or (folder / "saved_model.pbtxt").is_file():
        return SAVED_MODEL
    if (folder / CONFIG).is_file() or (folder / MODULES).is_file():
        return TRANSFORMERS
    raise GpuxError(
        f"{folder} is a folder with no saved_model.pb and no {CONFIG}.",
        "Name a SavedModel, a checkpoint of transformers or timm, or a model file.",
    )


def _not_convertible(source: Path) -> GpuxError:
    if source.suffix == ".onnx":
        cause = f"{source.name} does not need to be converted."
        return GpuxError(cause, f"Open it with: gpux-tui {source}")
    if source.name == "saved_model.pb":
        return GpuxError("This is one part of a SavedModel.", f"Name its folder: {source.parent}")
    return GpuxError(
        f"{source.name} is not in a format that can be converted, or is truncated.",
        "Give a .pt2 program, TorchScript, a SavedModel folder, or a .keras or .h5 file.",
    )


def detect_format(source: Path) -> SourceFormat:
    """Tell a format by its content, without loading it. Three formats use the suffix `.pt`."""
    if source.is_dir():
        return _detect_folder_format(source)
    require_file(source)
    if source.suffix == ".safetensors" and source.with_name(CONFIG).is_file():
        raise GpuxError("This is one part of a checkpoint.", f"Name its folder: {source.parent}")
    with source.open("rb") as file:
        magic = file.read(_MAGIC_LENGTH)
    members = _archive_members(source)
    if "archive_format" in members or "serialized_exported_program.json" in members:
        return PT2
    if "constants.pkl" in members:
        return TORCHSCRIPT
    if "data.pkl" in members or magic == _PICKLE_MAGIC or source.suffix == ".safetensors":
        raise GpuxError(
            f"{source.name} contains a state_dict or other saved objects, but no graph to convert.",
            "Load it into your model, then save that with: "
            'torch.export.save(torch.export.export(model.eval(), example_inputs), "model.pt2")',
        )
    if source.name.endswith(".weights.h5"):
        raise GpuxError(
            f"{source.name} contains weights, but no graph to convert.",
            'Load it into your model, then save that with: model.save("model.keras")',
        )
    is_keras_archive = "config.json" in members and "metadata.json" in members
    if is_keras_archive or magic == _HDF5_MAGIC:
        return KERAS
    raise _not_convertible(source)
