"""The Model pane: which graph is browsed, and what is measured on it or saved from it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from rich.text import Text

from gpux_tui.base.errors import GpuxError, explain
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_dims, format_ms
from gpux_tui.ui.advice import setting
from gpux_tui.ui.background import BackgroundJobs
from gpux_tui.ui.bars import toned
from gpux_tui.ui.dialogs import Choice, Field, Form, Notice
from gpux_tui.ui.keys import keys
from gpux_tui.ui.panes.explorer.browser import GraphBrowser

if TYPE_CHECKING:  # this is on screen before the core is imported
    from gpux_tui.model.reading import Model
    from gpux_tui.model.shapes.dimensions import Dims
    from gpux_tui.profile.profiler import Profile
    from gpux_tui.profile.sensitivity import Sensitivity
    from gpux_tui.project.project import Project
    from gpux_tui.providers.targets import Target
    from gpux_tui.ui.panes.explorer.survey import Survey


class ModelPane(GraphBrowser):
    DEFAULT_CSS = """
    ModelPane { LongTable { height: 1fr; } TextView { height: 9; } }
    ModelPane.-tall TextView { height: 45%; }
    ModelPane.-wide {
        layout: horizontal;
        LongTable { width: 3fr; }
        TextView { width: 2fr; height: 1fr; }
    }
    """

    WIDE_FROM = 130
    FLAGS = {"--dim": setting("dimensions", "d")}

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
        ("e", "export", "Export", "Save a subgraph, the operator list or a trace"),
        ("right", "unfold(True)", "Open scope", ""),
        ("left", "unfold(False)", "Close scope", "Close the scope, or go to its parent"),
        show=False,
    )

    def __init__(self, tasks: BackgroundJobs) -> None:
        super().__init__(tasks)
        self._original: Survey | None = None  # while the optimized graph is shown
        self._model: Model | None = None
        self._given: Dims = {}
        self._dims: Dims = {}
        self._targets: list[str] = []

    def reset(self) -> None:
        self._model, self._given, self._targets, self._mode = None, {}, [], "tree"
        self._blank("Reading the model…")

    def _blank(self, message: Text | str) -> None:
        self.tasks.cancel("survey")
        self.survey = self.view = self._original = None
        self._trail.clear()
        self.table.border_title, self.table.border_subtitle = "Model", ""
        self.table.show_message(message)
        self.details.show([])

    def on_project(self) -> None:
        project, snapshot = self.state.project, self.state.snapshot
        self.browse(project.model if project else snapshot.checked.model if snapshot else None)
        super().on_project()

    def browse(self, model: Model | None) -> None:
        """Show a model, unless it is the one on show at the same sizes."""
        from gpux_tui.model.shapes.dimensions import resolve_dims
        from gpux_tui.ui.panes.explorer.survey import Survey

        if model is None:
            then = "It is read again when it changes. Or press ctrl+o to open another."
            self._blank(self.advised(self.state.problem, "error").append(f" {then}"))
            return
        project = self.state.project
        try:
            dims = project.dims(self._given) if project else resolve_dims(model.inputs, self._given)
        except GpuxError:  # the sizes were set for an earlier model
            self._given = {}
            dims = resolve_dims(model.inputs, {})
        if (model, dims) != (self._model, self._dims):
            self._model, self._dims = model, dims
            self.tasks.start(
                "survey",
                lambda _: Survey(model.with_dims(dims)),
                self._adopt,
                lambda error: self._blank(toned(explain(error), "error")),
            )

    def _adopt(self, survey: Survey) -> None:
        label = self.node and self.node.label
        self._original = self.survey if survey.original else None
        self.survey, self._graph = survey, survey.model.graph
        self._trail.clear()
        self.action_view(
            self._mode if self._mode in ("tree", "flow", "operators") else "tree", keep_node=False
        )
        if label:
            self.go_to_label(label)

    def action_dims(self) -> None:
        from gpux_tui.model.shapes.dimensions import canonical_dims, free_dims, parse_single_dims

        def choose(model: Model, values: list[str]) -> None:
            typed = canonical_dims(model.inputs, parse_single_dims(values[0].split()))
            self._given = {  # a guessed size that was left as it stood is still a guess
                name: size
                for name, size in typed.items()
                if name in self._given or size != self._dims.get(name)
            }
            self.browse(model)

        if model := self._model:
            shown = format_dims({name: self._dims[name] for name in free_dims(model.inputs)})
            self.ask(
                Form("Dimensions", Field("NAME=N, or INPUT=1x4 for a whole shape", shown)),
                partial(choose, model),
            )

    def action_weights(self) -> None:
        from gpux_tui.model.analysis.describing import weight_statistics
        from gpux_tui.ui.panes.explorer.details import weight_details
        from gpux_widgets.charts import BINS

        node = self.node
        if not (node and any(value and value.tensor for value in (*node.inputs, *node.outputs))):
            self.tell("Select a node that has weights.")
            return
        self.work(
            "weights",
            lambda _: weight_statistics([node], BINS),
            lambda found: self.details.show(partial(weight_details, found)),
            "Reading weights",
        )

    def action_profile(self) -> None:
        """With no target ticked, it is the one that gpux.yml runs."""
        self.ask_targets(self._targets, self._profile_on, "Profile one target, or compare two")

    def _profile_on(self, targets: list[str]) -> None:
        self._targets = targets
        self.when_open(self._profile)

    def _profile(self, project: Project) -> None:
        from gpux_tui.profile.profiler import profile
        from gpux_tui.profile.report import describe_profile
        from gpux_tui.session.resolve import typed_target
        from gpux_tui.session.working_inputs import working_inputs

        survey, given = self._original or self.survey, self._given
        if survey is None:
            return
        targets: list[Target | None] = [typed_target(project, text) for text in self._targets[:2]]

        def work(job: Job) -> list[Profile]:
            inputs = working_inputs(project, given, job)
            return [
                profile(project, target, inputs, job, survey.model.graph)
                for target in targets or [None]
            ]

        def done(profiles: list[Profile]) -> None:
            survey.set_profiles(profiles)
            if survey is self.survey:
                self.action_view("hottest")
            if len(profiles) == 1:
                self.tell(" ".join(describe_profile(profiles[0])[:2]))
            else:
                totals = (f"{format_ms(each.total_ms)} on {each.target}" for each in profiles)
                self.tell(f"Node times add up to {' and '.join(totals)}.")
            if len(profiles) == 1 and profiles[0].is_one_partition:
                self._offer_cpu(profiles[0])

        self.measure("Profiling", work, done)

    def _offer_cpu(self, found: Profile) -> None:
        lines = [
            f"{found.target} compiles the model into one partition, so there is only one time "
            f"for all of its nodes: {format_ms(found.run_ms)}.",
            "A profile on CPU shows how the work is spread over the nodes.",
        ]

        def choose(choice: str) -> None:
            if choice != "Close":
                self._profile_on(["cpu", found.target])

        self.ask(Notice("No time for each node", lines, ["Profile on CPU", "Close"]), choose)

    def action_sensitivity(self) -> None:
        known = self.survey and self.survey.sensitivity
        field = Field(
            "A target with a lower precision",
            known.target if known else "",
            "from gpux.yml, or int8",
        )
        self.ask(
            Form("Sensitivity", field),
            lambda values: self.when_open(
                partial(self.rank, values[0], lambda project, _: project)
            ),
        )

    def rank(self, named: str, adapt: Callable[[Project, Job], Project], project: Project) -> None:
        from gpux_tui.profile.sensitivity import measure_sensitivity
        from gpux_tui.session.resolve import typed_target

        survey, given = self._original or self.survey, self._given
        if survey is None:
            return
        target = typed_target(project, named) if named else None

        def done(found: Sensitivity) -> None:
            survey.set_sensitivity(found)
            if survey is self.survey:
                self.action_view("sensitive")

        self.measure(
            "Ranking layers",
            lambda job: measure_sensitivity(adapt(project, job), target, given, job),
            done,
        )

    def action_cpu_nodes(self) -> None:
        from gpux_tui.session.placement import cpu_ops_text

        if not (self.survey and self.survey.profiles):
            self.tell("Press p to profile the model first.")
            return
        found = self.survey.profiles[0]
        names = {placed.name for placed in found.cpu_nodes}
        self._list(
            "Left on CPU",
            [node for node in self.survey.model.graph.walk() if node.name and node.name in names],
        )
        self.tell("; ".join(cpu_ops_text(placed.op for placed in found.cpu_nodes)))

    def action_optimized(self) -> None:
        from gpux_tui.ui.panes.explorer import saving

        if self._original:
            self._adopt(self._original)
        elif survey := self.survey:
            self.when_open(
                lambda project: self.work(
                    "survey",
                    partial(saving.survey_optimized, project, survey),
                    self._adopt,
                    "Optimizing",
                )
            )

    def action_export(self) -> None:
        from gpux_tui.ui.panes.explorer import saving

        def write(survey: Survey, kind: int, values: list[str]) -> None:
            self.work(
                "export",
                lambda _: saving.export(survey, kind, values),
                lambda path: self.tell(f"Wrote {path}.", "success"),
                "Writing",
            )

        if survey := self.survey:
            self.ask(
                Choice("Export", saving.EXPORTS),
                lambda kind: self.ask(
                    saving.export_form(kind, self.node), partial(write, survey, kind)
                ),
            )
