"""What gpux-tui asks of an exporter, in request.json."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

Say = Callable[[str], object]  # It reports a line of progress.
Result = dict[str, Any]  # It is written to result.json.
DEFAULT_OPSET = 17  # This is for the exporters whose own default predates LayerNormalization.
DECODER_FILE = "decoder.onnx"  # A model of two parts has this beside its encoder.


class EncoderOptions(TypedDict):
    """What gpux-tui has read from the settings of an encoder's checkpoint."""

    task: str  # It is empty for a model that is exported as plain tensors.
    dynamic: str  # Of such a model, "all" axes may vary, or the "batch" alone, or "none".
    takes_images: bool
    has_modules: bool  # A checkpoint with modules is loaded by sentence-transformers.
    has_text_pooler: bool
    pads_to_max_length: bool
    max_length: int | None
    max_positions: int | None  # It is set only if a longer text would fail.
    prompts: list[str]
    activation: str | None  # None stands for softmax.


class DecoderOptions(TypedDict):
    """How gpux-tui will run a language model."""

    context: int
    decoded: int  # This many tokens at the end of a text are read one by one.


@dataclass(frozen=True)
class ExportRequest:
    folder: Path  # The exporter leaves its cases, its log and its result here.
    exporter: str
    source: str
    format: str
    model: str  # This is the path of the file to write.
    data: str | None = None  # This names the file for the weights, if they get their own.
    opset: int | None = None
    shapes: dict[str, dict[str, Any]] = field(default_factory=dict)
    dims: dict[str, int] = field(default_factory=dict)

    # These apply to a checkpoint of transformers.
    options: Any = None  # They are EncoderOptions or DecoderOptions.
    program: str | None = None  # The model is also saved at this path, as a .pt2 program.
    fallback_reason: str | None = None  # If it is set, the preferred exporter is skipped.

    # These apply to ExecuTorch.
    backend: str | None = None
    int8: bool = False
    fixed: bool = False

    @property
    def shrunken_folder(self) -> Path:
        """The folder for a shrunken copy of the model and for its cases."""
        return self.folder / "shrunken"

    @property
    def tokenizer_file(self) -> Path:
        return Path(self.model).with_name("tokenizer.json")
