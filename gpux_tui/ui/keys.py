"""Key bindings as rows of a table."""

from textual.binding import Binding, BindingType

KeyRow = tuple[str, str, str, str]  # The keys, the action, its name, and what it does.


def keys(*rows: KeyRow, show: bool = True, priority: bool = False) -> list[BindingType]:
    """Make a binding from each row.

    With `show` it is in the footer, and with `priority` it works even in a text field.
    """
    return [
        Binding(key, action, name, tooltip=tooltip, show=show, priority=priority)
        for key, action, name, tooltip in rows
    ]
