"""Choosing targets from lists, so that nobody needs their syntax."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.widgets import Input, Label

from gpux_tui.base.errors import GpuxError
from gpux_tui.engine.machine.hardware import usable_cores
from gpux_tui.project.project import Project
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.machine import Machine
from gpux_tui.providers.probe import ProviderState
from gpux_tui.providers.targets import VARIANT_STEPS, Target, parse_target, split_targets
from gpux_tui.providers.translation import check_target
from gpux_tui.ui.bars import safe, toned
from gpux_tui.ui.dialogs import Dialog
from gpux_tui.ui.tones import tone
from gpux_widgets.lines import Line
from gpux_widgets.table import Column, LongTable

_DEFAULT = "default"
_VARIANTS = ("int8", "fused", "fused+int8", *VARIANT_STEPS)
_ONE_COLUMN = (Column("", 4, grows=True),)


def usable_providers(machine: Machine | None, project: Project | None) -> Iterator[str]:
    """As targets, CPU first. Another runtime counts only where the model has a file for it."""
    if machine is None:
        yield "cpu"
        return

    def is_usual(state: ProviderState) -> bool:
        return state.status == "ready" and state == machine.state_of(state.name)

    for state in sorted(machine.states, key=lambda each: (not is_usual(each), each.name != "cpu")):
        suffix = PROVIDERS[state.name].suffix
        has_file = suffix == ".onnx" or (
            project and project.model.path.with_suffix(suffix).exists()
        )
        if state.runtime and has_file:
            yield state.name if is_usual(state) else f"{state.name}@{state.env}"


class _Options(LongTable):
    """One key's values. The cursor is the choice."""

    def offer(self, values: Sequence[str]) -> None:
        self._values = list(dict.fromkeys(values))
        self.show(_ONE_COLUMN, len(self._values), lambda row: [safe(self._values[row])], 0)

    @property
    def value(self) -> str | None:
        return None if (chosen := self._values[self.cursor]) == _DEFAULT else chosen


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
        self, providers: Sequence[str], chosen: Sequence[str], offered: Sequence[str], title: str
    ) -> None:
        """The `offered` targets are listed after the providers, without a tick."""
        super().__init__(title)
        self._providers = providers
        self._rows = [*chosen, *(name for name in (*providers, *offered) if name not in chosen)]
        self._ticked = set(range(len(chosen)))
        self.ticks = LongTable(
            "The first is the baseline. With none, gpux.yml decides.", id="ticks"
        )
        self.ticks.border_subtitle = "Space ticks, Tab adds another, Enter accepts"
        self.provider, self.precision, self.variant, self.threads = self._lists = [
            _Options(title) for title in ("Provider", "Precision", "Variant", "Threads")
        ]
        self._preview = Line()
        self._typed = Input(placeholder="optional, such as cpu:optimize=none", compact=True)

    def parts(self) -> ComposeResult:
        yield from (self.ticks, Horizontal(*self._lists, id="lists"), self._preview)
        yield from (Label("Other targets, separated by spaces"), self._typed)
        yield from self.buttons(["OK"])

    def on_mount(self) -> None:
        cores = usable_cores()
        counts = sorted({cores, *(2**power for power in range(cores.bit_length()))})
        self.provider.offer(self._providers)
        self.threads.offer([_DEFAULT, *map(str, counts)])
        self._offer_forms()
        self._show_ticks()

    def _show_ticks(self, cursor: int | None = None) -> None:
        def row(index: int) -> list[Text]:
            is_on = index in self._ticked
            box = ("[x] ", f"bold {tone('success')}") if is_on else "[ ] "
            return [Text.assemble(box, safe(self._rows[index]))]

        self.ticks.show(_ONE_COLUMN, len(self._rows), row, cursor)

    def _offer_forms(self) -> None:
        provider = PROVIDERS[parse_target(self.provider.value or "cpu").provider]
        self.precision.offer([_DEFAULT, *provider.precisions])
        self.variant.offer([_DEFAULT, *_VARIANTS * provider.runs_onnx])

    def _built(self) -> Target:
        """Raises if the choices do not go together."""
        target = replace(
            parse_target(self.provider.value or "cpu"),
            precision=self.precision.value,
            variant=self.variant.value,
            threads=int(self.threads.value) if self.threads.value else None,
        )
        check_target(target)
        return target

    def on_long_table_highlighted(self, message: LongTable.Highlighted) -> None:
        message.stop()
        if message.table is self.provider:
            self._offer_forms()
        try:
            text = Text.assemble(("Enter in a list adds ", "dim"), safe(self._built(), "bold"))
        except GpuxError as error:
            text = toned(error.cause, "warning")
        self._preview.show(text)

    def on_long_table_selected(self, message: LongTable.Selected) -> None:
        message.stop()
        if message.table is self.ticks:
            self._ticked ^= {message.index}
            self._show_ticks()
        else:
            self._add()

    def _add(self) -> None:
        try:
            name = str(self._built())
        except GpuxError:  # the preview says why
            return
        self._rows += [name] * (name not in self._rows)
        self._ticked.add(self._rows.index(name))
        self._show_ticks(self._rows.index(name))
        self.ticks.focus()

    def action_enter(self) -> None:
        self._add() if self.focused in self._lists else self.on_button_pressed()

    def on_button_pressed(self) -> None:
        ticked = [self._rows[index] for index in sorted(self._ticked)]
        self.dismiss(ticked + split_targets(self._typed.value))
