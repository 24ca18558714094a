"""The log of changes on disk, and of what each did to the model."""

from collections.abc import Callable, Sequence

from rich.text import Text

from gpux_tui.ui.bars import toned
from gpux_tui.ui.state import Reload
from gpux_widgets.lines import TextView


class ReloadLog(TextView):
    def __init__(self, reword: Callable[[str], str], id: str | None = None) -> None:
        super().__init__(title="Reloads", id=id)
        self._reword = reword

    def show_reloads(self, reloads: Sequence[Reload]) -> None:
        lines = []
        for reload in reloads:
            change = toned(self._reword(reload.change), reload.level)
            lines.append(Text.assemble((reload.time, "dim"), " ", change))
            if reload.effect:
                effect = toned(self._reword(reload.effect), reload.level)
                lines.append(Text.assemble("  ", effect))
        self.show(lines)
