"""The edges of a graph in execution order, drawn as lanes beside its rows."""

import bisect
import heapq
from collections.abc import Sequence

from rich.text import Text

from gpux_widgets.palette import colour_of


def _joining_glyph(lane: int, left: int, right: int, continues: bool) -> str:
    """Return the glyph where a lane meets a horizontal edge that runs from `left` to `right`."""
    if lane == left:
        return "├" if continues else "╰"
    if lane == right:
        return "┤" if continues else "╯"
    return "┼" if continues else "┴"


class Lanes:
    """Gives each row a lane, which runs down to the last row that uses it.

    `sources[row]` lists the earlier rows that feed a row. The layout takes time in proportion to
    the number of edges. After that, any row can be drawn without drawing the others.
    """

    def __init__(self, sources: Sequence[Sequence[int]], max_lanes: int = 10) -> None:
        self._sources: list[list[int]] = []
        self._last_user = list(range(len(sources)))
        for row, row_sources in enumerate(sources):
            earlier = [source for source in row_sources if source < row]
            self._sources.append(earlier)
            for source in earlier:
                self._last_user[source] = row
        self.lane_of: list[int] = []
        self._rows_by_lane: list[list[int]] = []
        self._assign_lanes()
        self.count = min(len(self._rows_by_lane), max_lanes)

    def _assign_lanes(self) -> None:
        """Give each row the leftmost lane that ends at it, else a free lane, else a new one."""
        free: list[int] = []
        for row, sources in enumerate(self._sources):
            ending = sorted(
                {self.lane_of[source] for source in sources if self._last_user[source] == row}
            )
            if ending:
                lane = ending.pop(0)
            elif free:
                lane = heapq.heappop(free)
            else:
                lane = len(self._rows_by_lane)
                self._rows_by_lane.append([])
            self._rows_by_lane[lane].append(row)
            self.lane_of.append(lane)
            if self._last_user[row] == row:  # No row uses this one.
                ending.append(lane)
            for ended in ending:
                heapq.heappush(free, ended)

    @property
    def width(self) -> int:
        width = 2 * self.count
        has_hidden_lanes = len(self._rows_by_lane) > self.count
        return width + 1 if has_hidden_lanes else width

    def _passes(self, lane: int, row: int) -> bool:
        """Return whether the lane carries an edge from above the row to below it."""
        rows = self._rows_by_lane[lane]
        index = bisect.bisect_left(rows, row)
        return index > 0 and self._last_user[rows[index - 1]] > row

    def draw(self, row: int) -> Text:
        """Draw the lanes beside a row. A `»` stands for those past the last one that is drawn."""
        row_lane = self.lane_of[row]
        row_colour = colour_of(row_lane)
        source_lanes = {self.lane_of[source] for source in self._sources[row]}
        joined_lanes = source_lanes | {row_lane}
        left = min(joined_lanes)
        right = max(joined_lanes)
        line = Text(end="")
        for lane in range(self.count):
            passes = self._passes(lane, row)
            if lane == row_lane:
                glyph = "•"
            elif lane in source_lanes:
                glyph = _joining_glyph(lane, left, right, passes)
            elif passes:
                glyph = "│"
            elif left < lane < right:
                glyph = "─"
            else:
                glyph = " "
            line.append(glyph, colour_of(lane) if passes else row_colour)
            line.append("─" if left <= lane < right else " ", row_colour)
        if right >= self.count:
            line.append("»", row_colour)
        return line
