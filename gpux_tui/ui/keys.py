"""Key bindings as rows of a table."""

from textual.binding import Binding, BindingType

KeyRow = tuple[str, str, str, str]  # the keys, the action, its name, and what it does


def keys(*rows: KeyRow, show: bool = True, priority: bool = False) -> list[BindingType]:
    """With `show`, they are in the footer too. With `priority`, they work in a text field."""
    return [Binding(*row[:3], tooltip=row[3], show=show, priority=priority) for row in rows]
