"""Containers that only arrange their children.

For each frame, Textual draws every container in full and then throws away what its children cover.
These draw nothing, so the screen's background shows wherever no child does.
"""

from textual import containers
from textual._compositor import Compositor, CompositorMap, ReflowResult
from textual.geometry import Region, Size
from textual.screen import Screen
from textual.strip import Strip
from textual.widget import Widget


class _Undrawn:
    """Draws nothing. It is not a Widget, since CSS comes from the first base class that is one."""

    def render_lines(self, crop: Region) -> list[Strip]:
        return []


class Horizontal(_Undrawn, containers.Horizontal):
    pass


class Vertical(_Undrawn, containers.Vertical):
    pass


class Grid(_Undrawn, containers.Grid):
    pass


class _AnnouncingCompositor(Compositor):
    """Reports every widget that has appeared or changed its size since the last layout.

    Textual compares a layout with its latest map of the screen. But it may also rebuild that map
    between two layouts, when a widget's size is read, and then sends no Resize or Show event.
    """

    def __init__(self) -> None:
        super().__init__()
        self._announced: CompositorMap = {}

    def reflow(self, parent: Widget, size: Size) -> ReflowResult:
        if self._full_map != self._announced:
            self._full_map = self._announced
            self._dirty_regions.add(size.region)
        result = super().reflow(parent, size)
        self._announced = self._full_map
        return result


class Backdrop(Screen[None]):
    """A screen whose lines are all one blank strip."""

    BLANK = True

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._compositor = _AnnouncingCompositor()
