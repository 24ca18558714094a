"""The Model pane: which graph is browsed, and what is measured on it or saved from it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from rich.text import Text

from gpux_tui.base.advice import Setting, join_advice
from gpux_tui.base.errors import GpuxError, explain
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_dims, format_ms
from gpux_tui.ui.advice import setting
from gpux_tui.ui.background import BackgroundJobs
from gpux_tui.ui.dialogs import Choice, Field, Form
from gpux_tui.ui.keys import keys
from gpux_tui.ui.panes.explorer.part_browser import PartBrowser

if TYPE_CHECKING:  # This module is on screen before the core is imported.
    from gpux_tui.model.graph import Node
    from gpux_tui.model.reading import Model
    from gpux_tui.model.shapes.dimensions import Dims
    from gpux_tui.profile.parts import PartsProfile
    from gpux_tui.profile.profiler import Profile
    from gpux_tui.profile.sensitivity import Sensitivity
    from gpux_tui.project.project import Project
    from gpux_tui.providers.targets import Target
    from gpux_tui.ui.panes.explorer.survey import Survey

_MAX_PROFILES = 2
_MODES_WITHOUT_MEASUREMENTS = ("tree", "flow", "operators")


def _unchanged(project: Project, _job: Job) -> Project:
    return project


def _has_weights(node: Node) -> bool:
    values = [value for value in (*node.inputs, *node.outputs) if value]
    return any(value.tensor for value in values)


class ModelPane(PartBrowser):
    DEFAULT_CSS = """
    ModelPane { LongTable { height: 1fr; } TextView { height: 9; } }
    ModelPane.-tall TextView { height: 45%; }
    ModelPane.-plotting TextView { height: 75%; }
    ModelPane.-plotting.-tall TextView { height: 22; }
    ModelPane.-wide {
        layout: horizontal;
        LongTable { width: 3fr; }
        TextView { width: 2fr; height: 1fr; }
    }
    ModelPane.-plotting.-wide TextView { height: 1fr; }
    """

    WIDE_FROM = 130
    SETTING_WORDS = {Setting.DIM: setting("dimensions", "d")}

    BINDINGS = keys(
        ("/", "search", "Search", "Find nodes by name, operator or tensor"),
        ("f", "view('flow')", "Flow", "List the nodes in execution order, with their edges"),
        ("t", "view('tree')", "Tree", "Show the architecture, by scope, with totals"),
        ("p", "profile", "Profile", "Measure each node's time, on one target or two"),
        ("o", "view('operators')", "Ops", "Show counts, cost and time by operator"),
        ("d", "dims", "Dims", "Set the dynamic dimensions"),
        ("[", "follow(False)", "Producer", "Go to a node that feeds this one"),
        ("]", "follow(True)", "Consumer", "Go to a node that this one feeds"),
        ("backspace", "back", "Back", "Go back to the previous node or graph"),
    )
    BINDINGS += keys(
        ("a", "all_nodes", "All nodes", "Show or hide the nodes that only compute shapes"),
        ("l", "view('limit')", "Limit", "Show the roofline, and what bounds each kernel or scope"),
        ("L", "refresh_peaks", "Measure peaks", "Measure this machine's peaks again, and profile"),
        ("h", "view('hottest')", "Hottest", "List the profile's kernels, the slowest first"),
        (
            "s",
            "sensitivity",
            "Sensitivity",
            "Rank the layers by the error that a lower precision causes",
        ),
        ("c", "cpu_nodes", "Left on CPU", "List the nodes that fell back to CPU"),
        ("w", "weights", "Weights", "Show statistics and a histogram of this node's weights"),
        ("m", "peak", "Peak memory", "Go to the node at the peak of live activations"),
        (
            "g",
            "optimized",
            "Optimized graph",
            "Switch to the graph as ONNX Runtime optimizes it, and back",
        ),
        ("v", "compare", "Compare", "Compare the graphs of two targets or files, with their times"),
        ("e", "export", "Export", "Save a subgraph, the operator list, a trace or a comparison"),
        ("<,>", "other_part", "Other part", "Switch between a model's encoder and its decoder"),
        ("right", "unfold(True)", "Open scope", ""),
        ("left", "unfold(False)", "Close scope", "Close the scope, or go to its parent"),
        show=False,
    )

    def __init__(self, background: BackgroundJobs) -> None:
        super().__init__(background)
        self._model: Model | None = None
        self._dims: Dims = {}  # Every size, with the guessed ones.
        self._profile_targets: list[str] = []

    def reset(self) -> None:
        self._model = None
        self._part = None
        self._typed_dims = {}
        self._profile_targets = []
        self._mode = "tree"
        self._clear("Reading the model…")

    def _clear(self, message: Text | str) -> None:
        self.tasks.cancel("survey")
        self.survey = None
        self.view = None
        self._original = None
        self._surveys = {}
        self._show_part_bar()
        self._history.clear()
        self.table.border_title = "Model"
        self.table.border_subtitle = ""
        self.table.show_message(message)
        self.details.show([])

    def _current_model(self) -> Model | None:
        """Return the project's model, or the one that a config with errors still names."""
        if self.state.project:
            return self.state.project.model
        return self.state.snapshot.checked.model if self.state.snapshot else None

    def on_project(self) -> None:
        if model := self._current_model():
            self._browse(model)
        else:
            message = self.advised(self.state.problem, "error")
            message.append(" It is read again when it changes. Or press ctrl+o to open another.")
            self._clear(message)
        super().on_project()

    def _resolve_dims(self, model: Model) -> Dims:
        from gpux_tui.model.shapes.dimensions import canonical_dims, resolve_dims

        try:
            if model.parts:
                inputs = [port for part in model.pieces for port in part.inputs]
                configured = self.state.project.dims() if self.state.project else {}
                return configured | canonical_dims(inputs, self._typed_dims)
            if self.state.project:
                return self.state.project.dims(self._typed_dims)
            return resolve_dims(model.inputs, self._typed_dims)
        except GpuxError:  # The sizes were set for an earlier model.
            self._typed_dims = {}
            return resolve_dims(model.inputs, {})

    def _browse(self, model: Model) -> None:
        """Show a model, unless it is already shown at the same sizes."""
        from gpux_tui.ui.panes.explorer.survey import survey_graphs

        dims = self._resolve_dims(model)
        if model == self._model and dims == self._dims:
            return
        self._model = model
        self._dims = dims

        def work(_job: Job) -> dict[str | None, Survey]:
            return survey_graphs(model.with_dims(dims))

        def done(surveys: dict[str | None, Survey]) -> None:
            self._surveys = surveys
            if self._part not in surveys:
                self._part = next(iter(surveys))
            self._show_part_bar()
            self._show_survey(surveys[self._part])

        def failed(error: Exception) -> None:
            self._clear(self.advised(explain(error), "error"))

        self.tasks.start("survey", work, done, failed)

    def _show_survey(self, survey: Survey) -> None:
        """Switch to another survey, and stay on the selected node if it has one of that name."""
        selected = self.node
        self._original = self.survey if survey.original else None
        self.survey = survey
        self._graph = survey.model.graph
        self._history.clear()
        mode = self._mode if self._mode in _MODES_WITHOUT_MEASUREMENTS else "tree"
        self.action_view(mode, keep_node=False)
        if selected and selected.label:
            self.go_to_label(selected.label)

    def action_dims(self) -> None:
        from gpux_tui.model.shapes.dimensions import (
            canonical_dims,
            free_dims,
            own_dims,
            parse_single_dims,
        )

        model = self._model
        if model is None:
            return
        inputs = model.inputs
        dims = self._dims
        of_other_part = {}
        if model.parts and self._part in self._surveys:
            inputs = self._surveys[self._part].model.inputs
            dims = self._surveys[self._part].model.dims
            own = own_dims(inputs, self._typed_dims)
            of_other_part = {
                name: size for name, size in self._typed_dims.items() if name not in own
            }

        def choose(values: list[str]) -> None:
            sizes = canonical_dims(inputs, parse_single_dims(values[0].split()))
            # A guessed size that was left as it stood is still a guess.
            self._typed_dims = of_other_part | {
                name: size
                for name, size in sizes.items()
                if name in self._typed_dims or size != dims.get(name)
            }
            self._browse(model)

        current = format_dims({name: dims[name] for name in free_dims(inputs) if name in dims})
        field = Field("NAME=N, or INPUT=1x4 for a whole shape", current)
        self.ask(Form("Dimensions", field), choose)

    def action_weights(self) -> None:
        from gpux_tui.model.analysis.describing import weight_statistics
        from gpux_tui.ui.panes.explorer.details import weight_details
        from gpux_widgets.charts import BINS

        node = self.node
        if node is None or not _has_weights(node):
            self.tell("Select a node that has weights.")
            return
        self.work(
            "weights",
            lambda _: weight_statistics([node], BINS),
            lambda weights: self.details.show(partial(weight_details, weights)),
            "Reading weights",
        )

    def action_profile(self) -> None:
        """Ask which targets to profile. With none ticked, profile the one that gpux.yml runs."""
        if comparison := self.comparison:
            self._time(comparison, insist=True)
            return
        title = "Profile one target, or compare two"
        self.ask_targets(self._profile_targets, self._profile_on, title)

    def _profile_on(self, targets: list[str]) -> None:
        self._profile_targets = targets
        self.when_open(self._profile)

    def action_refresh_peaks(self) -> None:
        self.when_open(partial(self._profile, refresh_peaks=True))

    def _profile(self, project: Project, refresh_peaks: bool = False) -> None:
        from gpux_tui.profile.profiler import profile
        from gpux_tui.session.resolve import typed_target
        from gpux_tui.session.working_inputs import working_inputs

        survey = self._original or self.survey
        if survey is None:
            return
        dims = self._dims_of_whole(project)
        names = self._profile_targets[:_MAX_PROFILES]
        targets: list[Target | None] = [typed_target(project, name) for name in names]
        if not targets:
            targets.append(None)  # This stands for the config's target.
        if survey.part:
            self._profile_parts(project, targets, refresh_peaks)
            return

        def work(job: Job) -> list[Profile]:
            inputs = working_inputs(project, dims, job)
            graph = survey.model.graph
            return [profile(project, each, inputs, job, graph, refresh_peaks) for each in targets]

        self.measure("Profiling", work, partial(self._show_profiles, survey))

    def _profile_parts(
        self, project: Project, targets: list[Target | None], refresh_peaks: bool
    ) -> None:
        from gpux_tui.profile.parts import profile_parts, window_inputs

        surveys = {part: survey for part, survey in self._surveys.items() if part}
        dims = self._dims_of_whole(project)

        def work(job: Job) -> list[PartsProfile]:
            inputs = window_inputs(project, dims, job)
            graphs = {part: survey.model.graph for part, survey in surveys.items()}
            return [
                profile_parts(project, target, inputs, graphs, job, refresh_peaks)
                for target in targets
            ]

        def done(wholes: list[PartsProfile]) -> None:
            for part, survey in surveys.items():
                self._show_profiles(survey, [whole.parts[part] for whole in wholes])
            self._show_part_bar()
            self.tell(" ".join(whole.summary for whole in wholes))

        self.measure("Profiling", work, done)

    def _show_profiles(self, survey: Survey, profiles: list[Profile]) -> None:
        from gpux_tui.profile.limit.describing import format_share
        from gpux_tui.profile.report import describe_profile, describe_scope_timing

        survey.set_profiles(profiles)
        has_pieces = any(profile.scopes.method == "pieces" for profile in profiles)
        if survey is self.survey:
            if self._mode == "limit":
                self.action_view("limit")
            elif has_pieces:
                self._show_timed_scopes(survey)
            else:
                self.action_view("hottest")
        if len(profiles) > 1:
            totals = [f"{format_ms(profile.total_ms)} on {profile.target}" for profile in profiles]
            self.tell(f"Node times add up to {' and '.join(totals)}.")
            return
        profile = profiles[0]
        lines = describe_scope_timing(profile.scopes) or describe_profile(profile)[:1]
        if profile.limit:
            share = format_share(profile.limit.share)
            lines.insert(0, f"It reaches {share} of the limit; l shows the roofline.")
        self.tell(join_advice(lines))

    def _show_timed_scopes(self, survey: Survey) -> None:
        """Open the tree down to the scopes that have times, or list them if it has none."""
        scopes = survey.timed_scopes()
        if not scopes:
            self.action_view("limit")
            return
        self._graph = survey.model.graph
        for scope in scopes:
            survey.layout(self._graph).expand_around(scope)
        self.action_view("tree", keep_node=False)
        if self.view and scopes[-1] in self.view.items:
            self.table.move_to(self.view.items.index(scopes[-1]))

    def action_sensitivity(self) -> None:
        def choose(values: list[str]) -> None:
            self.when_trusted(partial(self.rank_layers, values[0], _unchanged))

        last_target = ""
        if self.survey and self.survey.sensitivity:
            last_target = self.survey.sensitivity.target
        field = Field("A target with a lower precision", last_target, hint="from gpux.yml, or int8")
        self.ask(Form("Sensitivity", field), choose)

    def rank_layers(
        self, target_text: str, adapt: Callable[[Project, Job], Project], project: Project
    ) -> None:
        """Measure each layer's sensitivity under a target, on the project that `adapt` returns."""
        from gpux_tui.profile.sensitivity import measure_sensitivity, ranked_parts
        from gpux_tui.session.resolve import typed_target

        target = typed_target(project, target_text) if target_text else None
        lowered = ranked_parts(list(project.model.parts), target)
        if lowered and self._part not in lowered:
            self.show_part(lowered[0])
        survey = self._original or self.survey
        if survey is None:
            return
        dims = self._dims_of_whole(project)

        def work(job: Job) -> Sensitivity:
            return measure_sensitivity(adapt(project, job), target, dims, job, part=survey.part)

        def done(sensitivity: Sensitivity) -> None:
            survey.set_sensitivity(sensitivity)
            if survey is self.survey:
                self.action_view("sensitive")

        self.measure("Ranking layers", work, done)

    def action_cpu_nodes(self) -> None:
        from gpux_tui.session.placement import cpu_ops_text

        if not (self.survey and self.survey.profiles):
            self.tell("Press p to profile the model first.")
            return
        cpu_nodes = self.survey.profiles[0].cpu_nodes
        names = {cpu_node.name for cpu_node in cpu_nodes if cpu_node.name}
        nodes = [node for node in self.survey.model.graph.walk() if node.name in names]
        self._list_nodes("Left on CPU", nodes)
        self.tell("; ".join(cpu_ops_text(cpu_node.op for cpu_node in cpu_nodes)))

    def action_optimized(self) -> None:
        if self._original:
            self._show_survey(self._original)
        elif self.survey:
            self.when_open(partial(self._optimize, self.survey))

    def _optimize(self, survey: Survey, project: Project) -> None:
        from gpux_tui.ui.panes.explorer.survey import survey_optimized

        work = partial(survey_optimized, project, survey)
        self.work("survey", work, self._show_survey, "Optimizing")

    def action_export(self) -> None:
        from gpux_tui.ui.panes.explorer import saving

        if comparison := self.comparison:
            self._export_comparison(comparison)
            return
        survey = self.survey
        model = self._model
        if survey is None or model is None:
            return
        dims = self._dims

        def write(kind: int, values: list[str]) -> None:
            self.work(
                "export",
                lambda _: saving.export(survey, kind, values, model.with_dims(dims)),
                lambda path: self.tell(f"Wrote {path}.", "success"),
                "Writing",
            )

        def ask_for_file(kind: int) -> None:
            self.ask(saving.export_form(kind, self.node), partial(write, kind))

        self.ask(Choice("Export", saving.EXPORTS), ask_for_file)
