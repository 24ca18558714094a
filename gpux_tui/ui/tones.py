"""The colours of success, warning and the like.

Text names them as ANSI colours, which Textual looks up as it draws, so it follows a new theme.
"""

from rich.terminal_theme import DEFAULT_TERMINAL_THEME, TerminalTheme
from textual.color import Color
from textual.theme import Theme

_ANSI = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")
_TONES = {
    "error": "red",
    "success": "green",
    "warning": "yellow",
    "primary": "blue",
    "accent": "magenta",
}


def tone(name: str) -> str:
    return _TONES[name] if name else ""


def ansi_colours(theme: Theme) -> TerminalTheme:
    """The theme's own text colours, in the places of the tones."""
    variables = theme.to_color_system().generate()

    def rgb(name: str) -> tuple[int, int, int]:
        return Color.parse(variables[name]).rgb

    toned = {ansi: rgb(f"text-{name}") for name, ansi in _TONES.items()}
    usual = DEFAULT_TERMINAL_THEME.ansi_colors
    colours = [toned.get(ansi, usual[number]) for number, ansi in enumerate(_ANSI)]
    return TerminalTheme(rgb("background"), rgb("foreground"), colours)
