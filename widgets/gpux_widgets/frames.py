"""Containers that only arrange their children.

For each frame, Textual draws every container in full and then throws away what its children cover.
These draw nothing, so the screen's background shows wherever no child does.
"""

from textual import containers
from textual.geometry import Region
from textual.screen import Screen
from textual.strip import Strip


class _Undrawn:
    """It is no Widget, since Textual takes a widget's CSS from the first base that is one."""

    def render_lines(self, crop: Region) -> list[Strip]:
        return []


class Horizontal(_Undrawn, containers.Horizontal):
    pass


class Vertical(_Undrawn, containers.Vertical):
    pass


class Grid(_Undrawn, containers.Grid):
    pass


class Backdrop(Screen[None]):
    """A screen whose lines are all one blank strip."""

    BLANK = True
