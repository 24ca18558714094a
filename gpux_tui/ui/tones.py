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
    """Return the colour of a tone, or no colour for an empty name."""
    return _TONES[name] if name else ""


def ansi_colours(theme: Theme) -> TerminalTheme:
    """Make an ANSI palette in which each tone's colour is the theme's text colour for that tone."""
    variables = theme.to_color_system().generate()

    def rgb(variable: str) -> tuple[int, int, int]:
        return Color.parse(variables[variable]).rgb

    themed = {ansi: rgb(f"text-{name}") for name, ansi in _TONES.items()}
    defaults = DEFAULT_TERMINAL_THEME.ansi_colors
    colours = [themed.get(ansi, defaults[index]) for index, ansi in enumerate(_ANSI)]
    return TerminalTheme(rgb("background"), rgb("foreground"), colours)
