"""The edges of a graph in execution order, drawn as lanes beside its rows."""

import bisect
import heapq
from collections.abc import Sequence

from rich.text import Text

from gpux_widgets.palette import colour_of


class Lanes:
    """Laid out once, in time that follows the edges; a row is drawn without the others.

    `sources[row]` lists the earlier rows that feed it. A row's lane runs down to its last user.
    """

    def __init__(self, sources: Sequence[Sequence[int]], most: int = 10) -> None:
        self._sources = [[s for s in feeding if s < row] for row, feeding in enumerate(sources)]
        self._last_user = list(range(len(sources)))
        for row, feeding in enumerate(self._sources):
            for source in feeding:
                self._last_user[source] = row
        self.lane_of: list[int] = []
        self._rows_in: list[list[int]] = []
        free: list[int] = []
        for row, feeding in enumerate(self._sources):
            ending = sorted({self.lane_of[s] for s in feeding if self._last_user[s] == row})
            lane = ending.pop(0) if ending else heapq.heappop(free) if free else len(self._rows_in)
            if lane == len(self._rows_in):
                self._rows_in.append([])
            self._rows_in[lane].append(row)
            self.lane_of.append(lane)
            for freed in [*ending, *[lane] * (self._last_user[row] == row)]:
                heapq.heappush(free, freed)
        self.count = min(len(self._rows_in), most)

    @property
    def width(self) -> int:
        return 2 * self.count + (len(self._rows_in) > self.count)

    def _passing(self, lane: int, row: int) -> bool:
        rows = self._rows_in[lane]
        before = bisect.bisect_left(rows, row)
        return before > 0 and self._last_user[rows[before - 1]] > row

    def draw(self, row: int) -> Text:
        """`»` stands for the lanes past the last one that is drawn."""
        own = self.lane_of[row]
        feeding = {self.lane_of[source] for source in self._sources[row]}
        left, right = min([own, *feeding]), max([own, *feeding])
        line = Text(end="")
        for lane in range(self.count):
            passing, inside = self._passing(lane, row), left < lane < right
            if lane == own:
                glyph = "•"
            elif lane in feeding:
                ends = "┼┴" if inside else "├╰" if lane == left else "┤╯"
                glyph = ends[not passing]
            else:
                glyph = "│" if passing else "─" if inside else " "
            line.append(glyph, colour_of(lane if passing else own))
            line.append("─" if left <= lane < right else " ", colour_of(own))
        return line.append("»" if right >= self.count else "", colour_of(own))
