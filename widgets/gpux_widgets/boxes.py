"""One node between its neighbours, as boxes and arrows."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size
from rich.text import Text

_NARROWEST = 13
_WIDEST = 30


@dataclass(frozen=True)
class Neighbour:
    title: str
    edge: str  # what flows between it and the node


def _centre(text: str, width: int, fill: str = " ") -> str:
    if cell_len(text) > width:
        text = set_cell_size(text, width - 1) + "…"
    spare = width - cell_len(text)
    return fill * (spare // 2) + text + fill * (spare - spare // 2)


def _box(title: str, width: int, top: str, bottom: str, frame: str = "╭─╮│╰╯") -> list[str]:
    inner = min(cell_len(title) + 2, width - 3) | 1
    lines = (
        frame[0] + _centre(top, inner, frame[1]) + frame[2],
        frame[3] + _centre(title, inner) + frame[3],
        frame[4] + _centre(bottom, inner, frame[1]) + frame[5],
    )
    return [_centre(line, width) for line in lines]


def _bus(count: int, cell: int, upward: bool) -> str:
    """Joins the middles of `count` cells to the middle of them all."""
    first, tee, last, stem = "╰┴╯┬" if upward else "╭┬╮┴"
    places = [index * cell + cell // 2 for index in range(count)]
    glyphs = [" " if not places[0] <= x <= places[-1] else "─" for x in range(count * cell)]
    for place in places:
        glyphs[place] = first if place == places[0] else last if place == places[-1] else tee
    middle = (count * cell - 1) // 2
    glyphs[middle] = "┼" if middle in places else stem
    return "".join(glyphs)


def _side(neighbours: Sequence[Neighbour], width: int, above: bool) -> list[str]:
    room = max(width // _NARROWEST, 1)
    if len(neighbours) > room:
        neighbours = [*neighbours[: room - 1], Neighbour(f"{len(neighbours) - room + 1} more", "…")]
    if not neighbours:
        return []
    cell = (min(width // len(neighbours), _WIDEST) - 1) | 1
    columns = []
    for neighbour in neighbours:
        edge = _centre(_centre(neighbour.edge, cell - 1).strip(), cell)
        box = _box(neighbour.title, cell, "" if above else "↓", "┬" if above else "")
        columns.append([*box, edge] if above else [edge, *box])
    lines = ["".join(parts) for parts in zip(*columns, strict=True)]
    bus = [_bus(len(neighbours), cell, above)] if len(neighbours) > 1 else []
    return [_centre(line, width) for line in ([*lines, *bus] if above else [*bus, *lines])]


def draw_neighbourhood(
    title: str, before: Sequence[Neighbour], after: Sequence[Neighbour], width: int
) -> list[Text]:
    width = (max(width, _NARROWEST) - 1) | 1
    node = _box(title, width, "↓" * bool(before), "┯" * bool(after), "┏━┓┃┗┛")
    parts = ((_side(before, width, True), ""), (node, "bold"), (_side(after, width, False), ""))
    return [Text(line.rstrip(), style, no_wrap=True) for lines, style in parts for line in lines]
