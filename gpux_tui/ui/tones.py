"""The colours of success, warning and the like.

Text names them as ANSI colours, which Textual looks up as it draws, so it follows a new theme.
"""

import hashlib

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

# The labels of a model's spans take the bright ANSI colours, which a theme makes from these hues.
_LABEL_HUES = {
    "red": "#ff4040",
    "green": "#00b050",
    "yellow": "#c08a00",
    "blue": "#2f6bff",
    "magenta": "#d030d0",
    "cyan": "#00a8b8",
}
_HUE_SHARE = 0.66  # Textual mixes its own text colours with this much hue.


def tone(name: str) -> str:
    """Return the colour of a tone, or no colour for an empty name."""
    return _TONES[name] if name else ""


def label_colour(label: str) -> str:
    """Return a label's colour, which is the same for every target, model and run."""
    digest = hashlib.md5(label.encode(errors="replace"), usedforsecurity=False)
    names = list(_LABEL_HUES)
    index = int(digest.hexdigest(), 16) % len(names)
    return f"bright_{names[index]}"


def _readable(hue: str, background: Color) -> tuple[int, int, int]:
    """Mix a hue with white on a dark background, or with black on a light one."""
    plain_text = background.get_contrast_text(1.0)
    return plain_text.tint(Color.parse(hue).with_alpha(_HUE_SHARE)).rgb


def ansi_colours(theme: Theme) -> TerminalTheme:
    """Make an ANSI palette in which each tone's colour is the theme's text colour for that tone."""
    variables = theme.to_color_system().generate()

    def rgb(variable: str) -> tuple[int, int, int]:
        return Color.parse(variables[variable]).rgb

    themed = {ansi: rgb(f"text-{name}") for name, ansi in _TONES.items()}
    defaults = DEFAULT_TERMINAL_THEME.ansi_colors
    colours = [themed.get(ansi, defaults[index]) for index, ansi in enumerate(_ANSI)]
    background = Color.parse(variables["background"])
    label_colours = {ansi: _readable(hue, background) for ansi, hue in _LABEL_HUES.items()}
    bright_colours = [label_colours.get(ansi, colours[index]) for index, ansi in enumerate(_ANSI)]
    return TerminalTheme(background.rgb, rgb("foreground"), colours, bright_colours)
