"""The list of a config's errors and warnings."""

import textwrap
from collections.abc import Callable, Sequence

from gpux_tui.base.text import printable
from gpux_tui.config.diagnostics import Diagnostic
from gpux_tui.ui.bars import toned
from gpux_widgets.editor import SIGNS
from gpux_widgets.table import Cells, Column, LongTable

_MAX_PROBLEMS = 200
_LEVELS = {"error": "error", "warning": "warning", "info": "primary"}
_POSITION_COLUMN = Column("", 8)
_MESSAGE_COLUMN = Column("", 10, grows=True)
_MARGINS_WIDTH = 4  # The cursor's mark, the gap between the columns, and the scroll bar.
_MIN_MESSAGE_WIDTH = 20
_BORDER_ROWS = 2


class ProblemList(LongTable):
    """Lists problems. A long message takes several rows, since its remedy is at its end."""

    def __init__(self, reword: Callable[[str], str]) -> None:
        super().__init__("Problems")
        self._reword = reword
        self._problems: Sequence[Diagnostic] = ()
        self._problem_by_row: list[Diagnostic] = []

    def problem_at(self, row: int) -> Diagnostic:
        return self._problem_by_row[row]

    def show_reading(self) -> None:
        self._problems = ()
        self._problem_by_row = []
        self.border_subtitle = ""
        self.show_message("Reading…")

    def show_problems(self, problems: Sequence[Diagnostic]) -> None:
        self._problems = problems
        self.border_subtitle = f"{len(problems):,}" if len(problems) > 1 else ""
        self.placeholder = "No problems."
        self.rewrap()

    def rewrap(self) -> None:
        """Make the rows again, for the width that the list has now."""
        rows: list[Cells] = []
        self._problem_by_row = []
        for problem in self._problems[:_MAX_PROBLEMS]:
            for row in self._rows_of(problem):
                rows.append(row)
                self._problem_by_row.append(problem)
        self.styles.height = _BORDER_ROWS + max(len(rows), 1)
        self.show_rows((_POSITION_COLUMN, _MESSAGE_COLUMN), rows)

    def _rows_of(self, problem: Diagnostic) -> list[Cells]:
        width = max(self.size.width - _POSITION_COLUMN.width - _MARGINS_WIDTH, _MIN_MESSAGE_WIDTH)
        lines = textwrap.wrap(printable(self._reword(problem.message)), width)
        position = f"{SIGNS[problem.severity]} {problem.line}:{problem.column}"
        label = toned(position, _LEVELS[problem.severity])
        return [[label if index == 0 else "", line] for index, line in enumerate(lines)]
