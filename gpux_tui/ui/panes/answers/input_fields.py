"""The fields in which the user types an input or a message."""

from dataclasses import dataclass

from textual.app import ComposeResult
from textual.widgets import Input

from gpux_widgets.frames import Horizontal


@dataclass(frozen=True)
class TypedInput:
    text: str  # This is a sentence, JSON or a file's name. If it is empty, inputs are generated.
    pair: str = ""


def _unless_blank(text: str) -> str:
    """Keep the spaces at the ends of a text, since some models have tokens for them."""
    return text if text.strip() else ""


class InputFields(Horizontal):
    DEFAULT_CSS = """
    InputFields {
        height: 3;
        &.-below { dock: bottom; }
        Input { height: 3; width: 1fr; padding: 0 1; }
        #input { width: 2fr; }
    }
    """

    def __init__(self) -> None:
        super().__init__()
        self.text = Input(id="input")
        self.pair = Input(placeholder="Only for a pair")
        self.pair.border_title = "Second text"

    def compose(self) -> ComposeResult:
        yield self.text
        yield self.pair

    def set_title(self, title: str, hint: str) -> None:
        self.text.border_title = title
        self.text.placeholder = hint

    def allow_pair(self, is_allowed: bool) -> None:
        self.pair.display = is_allowed

    def fill(self, text: str, pair: str = "") -> None:
        self.text.value = text
        self.pair.value = pair

    def typed(self) -> TypedInput:
        pair = self.pair.value if self.pair.display else ""
        return TypedInput(_unless_blank(self.text.value), _unless_blank(pair))
