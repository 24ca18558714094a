"""One node between its neighbours, as boxes and arrows."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size
from rich.text import Text

_MIN_BOX_WIDTH = 13
_MAX_BOX_WIDTH = 30
_LIGHT_FRAME = "╭─╮│╰╯"
_HEAVY_FRAME = "┏━┓┃┗┛"


@dataclass(frozen=True)
class Neighbour:
    title: str
    edge: str  # Describes what flows between the neighbour and the node.


def _odd_at_least(width: int) -> int:
    """Round up to an odd width, which has a middle cell for an arrow."""
    return width if width % 2 else width + 1


def _odd_at_most(width: int) -> int:
    return width if width % 2 else width - 1


def _centre(text: str, width: int, fill: str = " ") -> str:
    if cell_len(text) > width:
        text = set_cell_size(text, width - 1) + "…"
    padding = width - cell_len(text)
    left = padding // 2
    return fill * left + text + fill * (padding - left)


def _box(title: str, width: int, frame: str, top: str = "", bottom: str = "") -> list[str]:
    """Draw a box, with `top` and `bottom` set into the middles of those edges."""
    top_left, horizontal, top_right, vertical, bottom_left, bottom_right = tuple(frame)
    inner = _odd_at_least(min(cell_len(title) + 2, width - 3))
    lines = (
        top_left + _centre(top, inner, horizontal) + top_right,
        vertical + _centre(title, inner) + vertical,
        bottom_left + _centre(bottom, inner, horizontal) + bottom_right,
    )
    return [_centre(line, width) for line in lines]


def _junction(box_count: int, box_width: int, is_above: bool) -> str:
    """Draw the line that joins the middle of each box in a row to the middle of the row."""
    left_end, tee, right_end, stem = tuple("╰┴╯┬" if is_above else "╭┬╮┴")
    middles = [index * box_width + box_width // 2 for index in range(box_count)]
    glyphs = [" "] * (box_count * box_width)
    for column in range(middles[0], middles[-1]):
        glyphs[column] = tee if column in middles else "─"
    glyphs[middles[0]] = left_end
    glyphs[middles[-1]] = right_end
    centre = (len(glyphs) - 1) // 2
    glyphs[centre] = "┼" if centre in middles else stem
    return "".join(glyphs)


def _box_with_edge(neighbour: Neighbour, width: int, is_above: bool) -> list[str]:
    shortened = _centre(neighbour.edge, width - 1).strip()  # It must not touch the next edge.
    edge = _centre(shortened, width)
    if is_above:
        return [*_box(neighbour.title, width, _LIGHT_FRAME, bottom="┬"), edge]
    return [edge, *_box(neighbour.title, width, _LIGHT_FRAME, top="↓")]


def _row_of_boxes(neighbours: Sequence[Neighbour], width: int, is_above: bool) -> list[str]:
    if not neighbours:
        return []
    max_boxes = max(width // _MIN_BOX_WIDTH, 1)
    if len(neighbours) > max_boxes:
        shown = neighbours[: max_boxes - 1]
        neighbours = [*shown, Neighbour(f"{len(neighbours) - len(shown)} more", "…")]
    box_width = _odd_at_most(min(width // len(neighbours), _MAX_BOX_WIDTH))
    boxes = [_box_with_edge(neighbour, box_width, is_above) for neighbour in neighbours]
    lines = ["".join(parts) for parts in zip(*boxes, strict=True)]
    if len(boxes) > 1:
        junction = _junction(len(boxes), box_width, is_above)
        lines = [*lines, junction] if is_above else [junction, *lines]
    return [_centre(line, width) for line in lines]


def _styled(lines: Sequence[str], style: str = "") -> list[Text]:
    return [Text(line.rstrip(), style, no_wrap=True) for line in lines]


def draw_neighbourhood(
    title: str, before: Sequence[Neighbour], after: Sequence[Neighbour], width: int
) -> list[Text]:
    width = _odd_at_most(max(width, _MIN_BOX_WIDTH))
    arrow_in = "↓" if before else ""
    stem_out = "┯" if after else ""
    return [
        *_styled(_row_of_boxes(before, width, is_above=True)),
        *_styled(_box(title, width, _HEAVY_FRAME, arrow_in, stem_out), "bold"),
        *_styled(_row_of_boxes(after, width, is_above=False)),
    ]
