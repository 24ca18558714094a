"""Switching the Model pane between a model's encoder and its decoder."""

from __future__ import annotations

from typing import TYPE_CHECKING

from textual.app import ComposeResult

from gpux_tui.base.text import format_count
from gpux_tui.ui.background import BackgroundJobs
from gpux_tui.ui.panes.explorer.diff_browser import DiffBrowser
from gpux_tui.ui.panes.explorer.part_bar import PartBar

if TYPE_CHECKING:  # This module is on screen before the core is imported.
    from gpux_tui.ui.panes.explorer.survey import Survey


def _part_note(survey: Survey) -> str:
    """Give a part's share of the time once it is profiled, and until then its size."""
    run = survey.profiles[0].part if survey.profiles else None
    if run is None:
        return f"{format_count(survey.cost.total.parameters)} params"
    steps = f", {run.steps:,} steps" if run.steps > 1 else ""
    return f"{run.share:.0%} of the time{steps}"


class PartBrowser(DiffBrowser):
    def __init__(self, background: BackgroundJobs) -> None:
        super().__init__(background)
        self.part_bar = PartBar()
        self._original: Survey | None = None  # This is set while the optimized graph is shown.
        # Each part has a survey under its name. A model of one graph has its own under None.
        self._surveys: dict[str | None, Survey] = {}
        self._part: str | None = None

    def compose(self) -> ComposeResult:
        yield self.part_bar
        yield from super().compose()

    def _show_part_bar(self) -> None:
        notes = {part: _part_note(survey) for part, survey in self._surveys.items() if part}
        self.part_bar.show_parts(notes, self._part)

    def show_part(self, part: str | None) -> None:
        """Switch to a part, and stay in the same view if that part has what the view needs."""
        if part not in self._surveys or part == self._part:
            return
        survey = self._surveys[part]
        self._part = part
        self._original = None
        self.survey = survey
        self._graph = survey.model.graph
        self._history.clear()
        self._show_part_bar()
        lacks_ranking = self._mode == "sensitive" and survey.sensitivity is None
        self.action_view("tree" if lacks_ranking else self._mode, keep_node=False)

    def action_other_part(self) -> None:
        others = [part for part in self._surveys if part != self._part]
        if others:
            self.show_part(others[0])
        else:
            self.tell("This model is one graph, which has no parts.")

    def on_part_bar_chosen(self, message: PartBar.Chosen) -> None:
        self.show_part(message.part)

    def go_to_node(self, label: str, part: str | None) -> None:
        """Go to a node of the named part, or else of the first that has one with this label."""
        if part is None:
            part = self._part_with(label)
        self.show_part(part)
        self.go_to_label(label)

    def _part_with(self, label: str) -> str | None:
        for part, survey in self._surveys.items():
            if part and any(node.label == label for node in survey.model.graph.walk()):
                return part
        return None
