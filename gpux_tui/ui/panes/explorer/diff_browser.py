"""The part of the Model pane that compares two graphs."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.ui.background import BackgroundJobs
from gpux_tui.ui.dialogs import Choice, PathPicker
from gpux_tui.ui.panes.explorer.browser import GraphBrowser

if TYPE_CHECKING:  # This module is on screen before the core is imported.
    from gpux_tui.model.shapes.dimensions import Dims
    from gpux_tui.profile.graph_comparison import GraphComparison
    from gpux_tui.project.project import Project
    from gpux_tui.reports.saving import ReportFile
    from gpux_tui.ui.panes.explorer.survey import Survey
    from gpux_tui.ui.panes.explorer.views import View

_GROUP = "compare"
_CHOICES = (
    "The graphs of two targets, such as a variant and the original",
    "The graphs of two targets, as ONNX Runtime optimizes them",
    "This model and another file",
    "This model and its optimized graph",
)
_TARGETS, _OPTIMIZED_TARGETS, _OTHER_FILE, _OPTIMIZED = range(len(_CHOICES))


def _ready(comparison: GraphComparison) -> GraphComparison:
    """Fill a comparison's caches off the screen's thread, so that drawing need not."""
    _ = comparison.scopes, comparison.total_times, comparison.diff.verdict
    return comparison


class DiffBrowser(GraphBrowser):
    def __init__(self, background: BackgroundJobs) -> None:
        super().__init__(background)
        self._typed_dims: Dims = {}  # The sizes that the user has set.
        self._compared_targets: list[str] = []
        self._compared_dims: Dims = {}
        self._open_scopes: set[str] = set()

    @property
    def comparison(self) -> GraphComparison | None:
        """The comparison that is on screen. It is the first row of its view."""
        from gpux_tui.profile.graph_comparison import GraphComparison

        first = self.view.items[0] if self.view and self.view.items else None
        return first if isinstance(first, GraphComparison) else None

    def _dims_of_whole(self, project: Project) -> Dims:
        """Return the typed sizes for a run of the model. Those of a decoder only shape its view."""
        from gpux_tui.model.shapes.dimensions import own_dims

        if project.model.parts:
            return own_dims(project.model.inputs, self._typed_dims)
        return dict(self._typed_dims)

    def action_compare(self) -> None:
        self.ask(Choice("Compare two graphs", _CHOICES), self._ask_what_to_compare)

    def _ask_what_to_compare(self, choice: int) -> None:
        def compare(other: str | None, targets: list[str]) -> None:
            optimized = choice in (_OPTIMIZED_TARGETS, _OPTIMIZED)
            self.when_open(partial(self._compare, other, targets, optimized))

        def compare_targets(targets: list[str]) -> None:
            self._compared_targets = targets
            if len(targets) > 2:
                raise GpuxError("Only two graphs can be compared.", "Tick at most two targets.")
            self.when_open(lambda project: compare(None, targets or [str(project.target)]))

        if choice == _OPTIMIZED:
            compare(None, [])
        elif choice == _OTHER_FILE:
            self.ask(PathPicker("Compare with", (".onnx",)), lambda other: compare(other, []))
        else:
            title = "Compare two targets, or one with cpu"
            self.ask_targets(self._compared_targets, compare_targets, title)

    def _compare(
        self, other: str | None, targets: list[str], optimized: bool, project: Project
    ) -> None:
        from gpux_tui.profile.graph_comparison import compare_sources
        from gpux_tui.profile.graph_sources import GraphSource, find_source, graph_pairs, on_targets
        from gpux_tui.reports.invocation import project_word

        survey = self.survey
        part = survey.part if survey else None
        dims = {} if part == "decoder" else self._dims_of_whole(project)

        def work(job: Job) -> GraphComparison:
            own = GraphSource(project_word(project), project.model, project)
            second = find_source(other, job) if other else None
            sources = on_targets(own, second, targets, optimized)
            [pair] = graph_pairs(*sources, part, needs_one=True)
            return _ready(compare_sources(*pair, dims, job))

        def done(comparison: GraphComparison) -> None:
            if self.survey is None or self.survey is not survey:  # Another model was opened.
                return
            self._compared_dims = dims
            differing = [scope.name for scope in comparison.scopes if scope.differences]
            self._open_scopes = set(differing) if len(differing) == 1 else set()
            self._push_history()
            self._show_comparison(comparison, cursor=0)
            self._time(comparison, insist=False)

        self.work(_GROUP, work, done, "Comparing")

    def _time(self, comparison: GraphComparison, insist: bool) -> None:
        """Add the times once they are measured. The differences can be read meanwhile."""
        from gpux_tui.profile.graph_comparison import with_times

        def done(timed: GraphComparison) -> None:
            if self.comparison is comparison:
                self._show_comparison(timed, self.table.cursor)
            else:
                self._update_history(comparison, timed)
            if timed.has_times or not timed.timing_notes:
                self.tell(timed.diff.verdict)
            else:
                self.tell(f"{timed.timing_notes[0]} p tries again, and waits.", "warning")

        def work(job: Job) -> GraphComparison:
            return _ready(with_times(comparison, self._compared_dims, job, insist=insist))

        self.measure("Timing both graphs", work, done)

    def _update_history(self, old: GraphComparison, new: GraphComparison) -> None:
        for index, visit in enumerate(list(self._history)):
            if visit.view.items and visit.view.items[0] is old:
                self._history[index] = replace(visit, view=self._view_of(new))

    def _view_of(self, comparison: GraphComparison) -> View:
        from gpux_tui.ui.panes.explorer.diff_view import diff_view

        return diff_view(comparison, set(self._open_scopes))

    def _show_comparison(self, comparison: GraphComparison, cursor: int) -> None:
        self._show(self._view_of(comparison), cursor)

    def _title_of(self, view: View, survey: Survey) -> str:
        if comparison := self.comparison:
            return " → ".join(comparison.short_labels)
        return super()._title_of(view, survey)

    def _subtitle_of(self, view: View, survey: Survey) -> str:
        if self.comparison:
            return "e exports, t returns to the tree"
        return super()._subtitle_of(view, survey)

    def _select(self) -> None:
        """Open or close a scope, or go to a difference's node if its graph is the one browsed."""
        from gpux_tui.model.diff.differences import NodeDifference
        from gpux_tui.profile.graph_comparison import ScopeDiff

        comparison = self.comparison
        item = self.item
        if comparison is None or self.survey is None:
            super()._select()
        elif isinstance(item, ScopeDiff):
            self.action_unfold(item.name not in self._open_scopes)
        elif isinstance(item, NodeDifference):
            for model, nodes in zip(comparison.models, (item.a, item.b), strict=True):
                if nodes and model.source == self.survey.model.source:
                    self.go_to_label(nodes[0].label)
                    break

    def action_unfold(self, expand: bool) -> None:
        from gpux_tui.model.diff.differences import NodeDifference
        from gpux_tui.profile.graph_comparison import ScopeDiff

        comparison = self.comparison
        item = self.item
        if comparison is None or self.view is None:
            super().action_unfold(expand)
        elif isinstance(item, ScopeDiff):
            if expand:
                self._open_scopes.add(item.name)
            else:
                self._open_scopes.discard(item.name)
            self._show_comparison(comparison, self.table.cursor)
        elif isinstance(item, NodeDifference) and not expand:
            scope = next(scope for scope in comparison.scopes if item in scope.differences)
            self.table.move_to(self.view.items.index(scope))

    def _export_comparison(self, comparison: GraphComparison) -> None:
        from gpux_tui.profile.graph_report import check_file, write_comparison
        from gpux_tui.ui.panes.exporting import ask_and_export, dated_name

        def write(file: ReportFile) -> None:
            check_file(file, comparison.sources)
            write_comparison(file, comparison, self._compared_dims)

        ask_and_export(self, dated_name("compare"), write, self.fail)
