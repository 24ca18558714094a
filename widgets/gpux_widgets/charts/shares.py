"""Horizontal bars that show a share from 0 to 1."""

_EIGHTHS = ("", "▏", "▎", "▍", "▌", "▋", "▊", "▉")


def _length(share: float, width: int, steps_per_cell: int) -> tuple[int, int]:
    """Return the number of full cells, and the number of steps in the cell after them."""
    share = min(max(share, 0), 1)
    return divmod(round(share * width * steps_per_cell), steps_per_cell)


def thin_bar(share: float, width: int) -> str:
    """Draw a bar to half a cell. It is too thin to touch the bars in the rows beside it."""
    cells, halves = _length(share, width, 2)
    return "━" * cells + "╸" * halves


def bar(share: float, width: int) -> str:
    """Draw a solid bar to an eighth of a cell, padded to the width."""
    cells, eighths = _length(share, width, 8)
    return ("█" * cells + _EIGHTHS[eighths]).ljust(width)
