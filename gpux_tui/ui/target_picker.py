"""Choosing targets from lists, so that nobody needs their syntax."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.widgets import Input, Label

from gpux_tui.base.errors import GpuxError
from gpux_tui.config.speech_checks import check_parts
from gpux_tui.engine.machine.hardware import usable_cores
from gpux_tui.model.reading import Model
from gpux_tui.project.project import Project
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.machine import Machine
from gpux_tui.providers.probe import ProviderState
from gpux_tui.providers.targets import (
    VARIANT_STEPS,
    Target,
    parse_target,
    split_targets,
    with_settings,
)
from gpux_tui.providers.translation import check_each_part
from gpux_tui.ui.bars import safe, toned
from gpux_tui.ui.dialogs import Dialog
from gpux_tui.ui.tones import tone
from gpux_widgets.lines import Line
from gpux_widgets.table import Column, LongTable

_DEFAULT = "default"
_VARIANTS = ("int8", "fused", "fused+int8", *VARIANT_STEPS)
_ONE_COLUMN = (Column("", 4, grows=True),)


def _is_first_choice(state: ProviderState, machine: Machine) -> bool:
    """Return whether the provider's bare name, without an environment, leads to this state."""
    return state.status == "ready" and state == machine.state_of(state.name)


def _has_model_file(provider: str, project: Project | None) -> bool:
    suffix = PROVIDERS[provider].suffix
    if suffix == ".onnx":
        return True
    return project is not None and project.model.path.with_suffix(suffix).exists()


def usable_providers(machine: Machine | None, project: Project | None) -> Iterator[str]:
    """Yield a target for each provider that can run the model, with the CPU first.

    Another runtime counts only if the model has a file for it.
    """
    if machine is None:
        yield "cpu"
        return

    def order(state: ProviderState) -> tuple[bool, bool]:
        return not _is_first_choice(state, machine), state.name != "cpu"

    for state in sorted(machine.states, key=order):
        if not (state.runtime and _has_model_file(state.name, project)):
            continue
        if _is_first_choice(state, machine):
            yield state.name
        else:
            yield f"{state.name}@{state.env}"


class _Options(LongTable):
    """Lists the values of one key of a target. The value under the cursor is the chosen one."""

    def offer(self, values: Sequence[str]) -> None:
        self._values = list(dict.fromkeys(values))
        self.show(_ONE_COLUMN, len(self._values), lambda row: [safe(self._values[row])], cursor=0)

    @property
    def value(self) -> str | None:
        chosen = self._values[self.cursor]
        return None if chosen == _DEFAULT else chosen


class TargetPicker(Dialog[list[str]]):
    DEFAULT_CSS = """
    TargetPicker {
        & LongTable {
            background: $surface; border: round $foreground 30%; border-title-color: $text-muted;
            &:focus { border: round $primary; border-title-color: $text-primary; }
        }
        & #ticks { height: 25vh; min-height: 6; max-height: 10; }
        & #lists { height: 33vh; min-height: 7; max-height: 14; margin: 0; }
        & #lists > LongTable { width: 1fr; }
        & Input { margin: 0; }
    }
    """
    BINDINGS = [
        Binding("enter", "enter", priority=True),
        Binding("left", "app.focus_previous"),
        Binding("right", "app.focus_next"),
    ]

    def __init__(
        self,
        providers: Sequence[str],
        chosen: Sequence[str],
        offered: Sequence[str],
        title: str,
        model: Model | None = None,
    ) -> None:
        """List the `chosen` targets with a tick, then the providers and the `offered` targets."""
        super().__init__(title)
        self._providers = providers
        unticked = [name for name in (*providers, *offered) if name not in chosen]
        self._targets = [*chosen, *unticked]
        self._ticked = set(range(len(chosen)))  # These are indexes into the targets.
        self.ticks = LongTable(
            "The first is the baseline. With none, gpux.yml decides.", id="ticks"
        )
        self.ticks.border_subtitle = "Space ticks, Tab adds another, Enter accepts"
        self.provider = _Options("Provider")
        self.precision = _Options("Precision")
        self._model = model
        # There is a list of variants for the model, or for each of its parts, by its key.
        self.variants = {"variant": _Options("Variant")}
        if model and model.parts:
            self.variants = {f"{part}.variant": _Options(part.title()) for part in model.parts}
        self.threads = _Options("Threads")
        self._lists = [self.provider, self.precision, *self.variants.values(), self.threads]
        self._preview = Line()
        self._typed = Input(placeholder="optional, such as cpu:optimize=none", compact=True)

    def compose_body(self) -> ComposeResult:
        yield self.ticks
        yield Horizontal(*self._lists, id="lists")
        yield self._preview
        yield Label("Other targets, separated by spaces")
        yield self._typed
        yield from self.buttons(["OK"])

    def on_mount(self) -> None:
        cores = usable_cores()
        powers_of_two = {2**power for power in range(cores.bit_length())}
        thread_counts = [str(count) for count in sorted(powers_of_two | {cores})]
        self.provider.offer(self._providers)
        self.threads.offer([_DEFAULT, *thread_counts])
        self._offer_provider_options()
        self._show_ticks()

    def _show_ticks(self, cursor: int | None = None) -> None:
        def row(index: int) -> list[Text]:
            box = Text("[x] ", f"bold {tone('success')}") if index in self._ticked else Text("[ ] ")
            return [Text.assemble(box, safe(self._targets[index]))]

        self.ticks.show(_ONE_COLUMN, len(self._targets), row, cursor)

    def _provider_target(self) -> Target:
        return parse_target(self.provider.value or "cpu")

    def _offer_provider_options(self) -> None:
        provider = PROVIDERS[self._provider_target().provider]
        variants = _VARIANTS if provider.runs_onnx else ()
        self.precision.offer([_DEFAULT, *provider.precisions])
        for key, options in self.variants.items():
            # A decoder's shapes change with each token.
            refused = "fixed" if key == "decoder.variant" else None
            options.offer([_DEFAULT, *(variant for variant in variants if variant != refused)])

    def _build_target(self) -> Target:
        """Make a target from the lists. Raise GpuxError if the choices do not go together."""
        target = replace(
            self._provider_target(),
            precision=self.precision.value,
            threads=int(self.threads.value) if self.threads.value else None,
        )
        variants = {key: options.value for key, options in self.variants.items()}
        target = with_settings(target, variants)
        if self._model:
            check_parts(self._model, target)
        check_each_part(target)
        return target

    def on_long_table_highlighted(self, message: LongTable.Highlighted) -> None:
        message.stop()
        if message.table is self.provider:
            self._offer_provider_options()
        try:
            target = self._build_target()
        except GpuxError as error:
            self._preview.show(toned(error.cause, "warning"))
        else:
            self._preview.show(
                Text.assemble(("Enter in a list adds ", "dim"), safe(target, "bold"))
            )

    def on_long_table_selected(self, message: LongTable.Selected) -> None:
        message.stop()
        if message.table is self.ticks:
            self._toggle_tick(message.index)
        else:
            self._add_target()

    def _toggle_tick(self, index: int) -> None:
        if index in self._ticked:
            self._ticked.remove(index)
        else:
            self._ticked.add(index)
        self._show_ticks()

    def _add_target(self) -> None:
        try:
            name = str(self._build_target())
        except GpuxError:  # The preview already says why.
            return
        if name not in self._targets:
            self._targets.append(name)
        index = self._targets.index(name)
        self._ticked.add(index)
        self._show_ticks(cursor=index)
        self.ticks.focus()

    def action_enter(self) -> None:
        if self.focused in self._lists:
            self._add_target()
        else:
            self._accept()

    def on_button_pressed(self) -> None:
        self._accept()

    def _accept(self) -> None:
        ticked = [self._targets[index] for index in sorted(self._ticked)]
        self.dismiss(ticked + split_targets(self._typed.value))
