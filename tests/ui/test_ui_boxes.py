"""The Run pane's drawing of a detector's boxes on a photo."""

import threading

import onnx
import pytest
from driving import NARROW, workbench
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper
from PIL import Image

from gpux_tui.base.text import printable
from gpux_tui.inputs.resizing import Size
from gpux_tui.tasks.shown_boxes import BoxChange, NumberedBox, ShownBox, numbered
from gpux_tui.ui.panes.answers import photos
from gpux_tui.ui.panes.answers.attempts import Reply
from gpux_tui.ui.panes.answers.box_lines import box_lines
from gpux_tui.ui.panes.answers.photos import Backdrop, Palette, Photo, photo_lines

ROOM = Size(76, 12)  # A terminal of 80×24 leaves this much.


def photo_of(width, height):
    return Photo(Image.new("RGB", (8, 8), "white"), Size(width, height))


def box(number, corners, change=BoxChange.SAME, label="cat"):
    return NumberedBox(number, ShownBox(label, 0, 0.87, corners), change)


def drawn(*boxes):
    """Each cell is 10 pixels wide and 20 high."""
    lines = photo_lines(Backdrop(photo_of(240, 120), Size(24, 6)), Palette(boxes), boxes)
    return [line.plain.replace("▀", ".") for line in lines]


def test_boxes_differ_by_their_lines_and_signs_and_get_the_caption_that_fits():
    assert drawn(
        box(1, (0, 0, 100, 60)),
        box(2, (120, 0, 180, 60), BoxChange.MISSING),
        box(3, (200, 0, 240, 120), BoxChange.EXTRA, "umbrella stand"),
        box(4, (12, 102, 18, 108), label="猫"),
    ) == [
        "┌cat 87%─┐..┏╍╍╍╍┓..╔+3╗",
        "│........│..╏....╏..║..║",
        "└────────┘..┗╍╍╍╍┛..║..║",
        "............−cat 87%║..║",
        ".4..................║..║",
        ".□..................╚══╝",
    ]


def test_a_crowd_shows_its_differences_first_and_counts_what_is_not_drawn():
    crowd = [box(number, (number % 90, 0, number % 90 + 9, 30)) for number in range(1, 3001)]
    lost = box(3001, (0, 40, 100, 75), BoxChange.MISSING, "[/b]\x1b")
    reply = Reply("cpu", boxes=[*crowd, lost], differs=True)
    lines = [line.plain for line in box_lines(photo_of(100, 75), [reply], ROOM)]
    assert "1 missing, 3,000 boxes, 2,993 not drawn" in lines[1]
    assert "−3001 [/b]\\x1b 87% missing" in lines[2]
    assert any("┏−[/b]\\x1b 87%╍" in line for line in lines)
    assert lines[-1].strip() == "and 2,901 more"


def test_every_target_draws_the_same_part_of_a_crowd():
    row = [box(number, (number * 5 - 4, 40, number * 5 - 3, 41)) for number in range(1, 21)]
    lacking = [*row[:-1], box(20, row[-1].box.corners, BoxChange.MISSING)]
    replies = [Reply("a", boxes=row), Reply("b", boxes=lacking, differs=True)]
    lines = box_lines(photo_of(100, 75), replies, Size(60, 12))
    [dots] = [line.plain for line in lines if "□" in line.plain]
    assert dots[31:60].replace("┣┫", "├┤") == dots[:29]
    assert dots.count("┣┫") == 1


CORNERS = st.tuples(*[st.floats(-50, 5000)] * 4)
BOXES = st.builds(ShownBox, st.text(max_size=40), st.integers(0, 90), st.floats(0, 1), CORNERS)


@settings(max_examples=40)
@given(
    st.tuples(st.integers(1, 5000), st.integers(1, 5000)),
    st.lists(st.lists(BOXES, max_size=4), min_size=1, max_size=6),
    st.sampled_from([ROOM, Size(30, 3), Size(156, 28)]),
)
def test_any_boxes_on_any_photo_fit_the_view(size, all_boxes, room):
    replies = [Reply(f"t{index}", boxes=numbered(each)) for index, each in enumerate(all_boxes)]
    lines = list(box_lines(photo_of(*size), replies, room))
    assert max(line.cell_len for line in lines) <= room.width
    assert all(printable(line.plain) == line.plain for line in lines)
    if len(replies) <= 3 and room.height >= ROOM.height:
        assert all(reply.target in lines[0].plain for reply in replies)
        assert not any("▀" in line.plain for line in lines[room.height :])


def blind_to_blue(shapes):
    model = onnx.load(shapes / "model.onnx")
    [sigmoid] = [node for node in model.graph.node if node.op_type == "Sigmoid"]
    by_output = {node.output[0]: node for node in model.graph.node}
    last_conv = by_output[by_output[sigmoid.input[0]].input[0]]
    [bias] = [each for each in model.graph.initializer if each.name == last_conv.input[2]]
    values = numpy_helper.to_array(bias).copy()
    values[2] = -100
    bias.CopyFrom(numpy_helper.from_array(values, bias.name))
    onnx.save(model, "blind.onnx")
    return "cpu:model=blind.onnx"


@pytest.mark.slow
async def test_the_sample_opens_on_its_example_and_steps_through_changed_images(
    shapes, monkeypatch
):
    decoding_threads = set()

    def original_image(*arguments, decode=photos.original_image):
        decoding_threads.add(threading.current_thread())
        return decode(*arguments)

    monkeypatch.setattr(photos, "original_image", original_image)
    async with workbench(shapes, "run", NARROW) as ui:
        await ui.sees("example.png, 320×240")
        assert "2 boxes" in ui.screen()
        await ui.fill("ctrl+k", "2")
        await ui.sees('The score threshold cannot be "2"')
        await ui.fill("ctrl+k", "85%")
        await ui.sees("1 box")
        assert "Score 85%" in ui.screen()
        await ui.fill("ctrl+k", "")

        await ui.choose_targets("ctrl+t", f"cpu {blind_to_blue(shapes)} cpu:size=96")
        await ui.sees("1 missing")
        small = ui.controller.panes["run"].predictions.attempt.replies[2]
        assert (len(small.boxes), small.boxes[0].box.label) == (2, "green")
        assert small.boxes[0].box.score != pytest.approx(0.874, abs=0.005)

        await ui.press("pagedown")
        await ui.sees("output0")

        await ui.choose_targets("ctrl+t", "cpu cpu:model=blind.onnx")
        await ui.idle()
        await ui.fill("ctrl+e", None, None, None, 8)
        await ui.sees("Changed row 1 of")
        await ui.sees("┏")
        first = ui.controller.panes["run"].evaluation.changed_row.border_subtitle
        assert "labels" not in ui.screen()
        await ui.press("ctrl+l")
        await ui.sees("labels")
        await ui.press("down")
        await ui.idle()
        assert ui.controller.panes["run"].evaluation.changed_row.border_subtitle != first
        assert all(words in ui.screen() for words in ("Changed row 2 of", "missing", "labels"))
    assert decoding_threads
    assert threading.main_thread() not in decoding_threads
