import os

import pytest
from driving import WIDE, Driver, workbench
from textual import events

from gpux_tui.project.location import locate
from gpux_tui.ui.app import Workbench
from gpux_tui.ui.dialogs import Notice

BACKEND = "backend: auto"


def replace_in(path, old, new):
    """As editors save: by renaming a new file over the old."""
    draft = path.with_name("draft")
    draft.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
    os.replace(draft, path)  # noqa: PTH105


def go_to(editor, text):
    row = next(n for n, line in enumerate(editor.document.lines) if text in line)
    editor.move_cursor((row, len(editor.document.lines[row])))
    return row


@pytest.mark.slow
async def test_a_typo_is_marked_fixed_undone_and_saved(digits):
    async with workbench(digits, "config") as ui:
        editor = ui.controller.config.editor
        assert editor.has_focus
        row = go_to(editor, BACKEND)
        await ui.press("enter", *"treads: 1")
        await ui.sees('Did you mean "threads"?')
        assert f"! {row + 2}:5" in ui.screen()
        assert [(m.start, m.end) for m in editor.marks[row + 1]] == [(4, 10)]
        await ui.press("ctrl+f")
        assert "    threads: 1" in editor.text
        await ui.press("ctrl+z")
        assert "    treads: 1" in editor.text
        await ui.press("ctrl+y", "ctrl+s")
        assert "    threads: 1\n" in (digits / "gpux.yml").read_text()
        await ui.sees("threads unset → 1")


@pytest.mark.slow
async def test_completion_help_and_the_problem_list(digits):
    async with workbench(digits, "config") as ui:
        editor = ui.controller.config.editor
        row = go_to(editor, BACKEND)
        await ui.sees("runtime.gpu.backend: The provider.")
        await ui.press("enter", *"prec")
        await ui.sees("not valid YAML")  # which takes rows from the editor
        await ui.sees("▸precision:")
        await ui.press("tab", "down", "tab")
        assert editor.document.lines[row + 1] == "    precision: fp16"
        await ui.press("x", "escape")
        editor.move_cursor((0, 0))
        await ui.sees('Did you mean "fp16"?')
        await ui.press("f8")
        assert editor.cursor_location == (row + 1, 15)
        editor.move_cursor((0, 0))
        ui.controller.config.problems.focus()
        await ui.press("enter")
        assert editor.cursor_location == (row + 1, 15)


@pytest.mark.slow
async def test_outside_saves_are_measured_and_a_bad_one_keeps_the_model(digits):
    config = digits / "gpux.yml"
    async with workbench(digits, "run", WIDE) as ui:

        def last():
            return ui.controller.state.reloads[0]

        replace_in(config, BACKEND, f"threads: 1\n    {BACKEND}")
        await ui.until(lambda: "→" in last().effect)
        assert last().change == "threads unset → 1"
        assert last().effect.startswith("cpu, loaded in")
        assert "threads: 1" in ui.controller.config.editor.text

        replace_in(config, BACKEND, "backend: cpuu")
        await ui.sees("using the old config")
        assert 'Did you mean "cpu"?' in last().change
        await ui.press(*"example.png", "enter")
        await ui.sees("cpu:threads=1  ")

        await ui.press("f2", "f2", "ctrl+t")
        replace_in(config, "cpuu", "cpu")
        await ui.until(lambda: last().change == "backend auto → cpu")
        await ui.idle()
        assert "loaded in" in last().effect and "→" not in last().effect
        replace_in(config, "Reads a", "Knows a")
        await ui.until(lambda: last().effect == "The model stays loaded.")


@pytest.mark.slow
async def test_a_model_that_is_cut_short_and_then_replaced(digits, awkward):
    model = digits / "bare.onnx"
    model.write_bytes(awkward["truncated_file"].read_bytes())
    async with workbench(model) as ui:
        await ui.sees("truncated")
        model.write_bytes(awkward["float16_io"].read_bytes())
        await ui.sees("float16 [batch, 32]")
        await ui.idle()
        model.write_bytes(awkward["scalar_input"].read_bytes())
        await ui.sees("float32 scalar")
        await ui.until(lambda: "no verdict, since" in ui.controller.state.reloads[0].effect)
        await ui.press("ctrl+s")
        assert "source: ./bare.onnx" in (digits / "bare.gpux.yml").read_text()


@pytest.mark.parametrize(("moves", "kept"), [(1, "# mine"), (2, "version: 2.0.0")])
@pytest.mark.slow
async def test_a_change_under_unsaved_edits_keeps_both(digits, moves, kept):
    config = digits / "gpux.yml"
    async with workbench(digits, "config") as ui:
        editor = ui.controller.config.editor
        editor.insert("# mine\n", (0, 0))
        replace_in(config, "1.0.0", "2.0.0")
        await ui.sees("changed under your edits")
        assert "# mine" in ui.screen()
        await ui.press("ctrl+s")
        await ui.sees("-version: 2.0.0")
        assert "# mine" not in config.read_text()
        await ui.press(*["right"] * moves, "enter")
        await ui.until(lambda: not ui.controller.config.unsaved)
        assert kept in config.read_text() and editor.text == config.read_text()
        if moves == 2:
            await ui.press("ctrl+z")
            assert "# mine" in editor.text


@pytest.mark.slow
async def test_quitting_or_opening_asks_about_unsaved_edits(digits, encoder):
    async with workbench(digits, "config") as ui:
        await ui.press("#", "ctrl+q", "ctrl+q")
        assert len(ui.app.screen_stack) == 2 and isinstance(ui.app.screen, Notice)
        await ui.press("escape")
        await ui.fill("ctrl+o", "nowhere.onnx")
        await ui.sees("There is no file nowhere.onnx")
        await ui.fill("ctrl+o", encoder)
        await ui.sees("Unsaved edits")
        await ui.press("enter")
        await ui.sees("encoder 1.0.0")
        assert (digits / "gpux.yml").read_text().startswith("## A small")


async def test_a_failed_save_keeps_the_text(digits, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    before = (digits / "gpux.yml").read_bytes()
    async with workbench(digits, "config", WIDE) as ui:
        monkeypatch.setattr(os, "fsync", full_disk)
        await ui.press("#", "ctrl+s")
        assert "No space left" in ui.app._message.plain
        assert ui.controller.config.unsaved and (digits / "gpux.yml").read_bytes() == before


async def test_ports_are_filled_from_the_model(digits):
    (digits / "gpux.yml").write_bytes(b"name: d # kept\r\nmodel: {source: model.onnx}\r\n")
    async with workbench(digits, "config") as ui:
        await ui.press("ctrl+g", "ctrl+s")
    saved = (digits / "gpux.yml").read_bytes()
    assert saved.startswith(b"name: d # kept\r\n") and b"    shape: [batch, 10]\r\n" in saved


async def test_a_burst_of_keys_at_start_up_is_taken_in_order(digits):
    app = Workbench(locate(str(digits)))
    typed = ["3", *"# one", "enter", "ctrl+s", "f3", "f3", *"example.png", "enter"]
    for key in typed:
        app.keyboard.put(events.Key(key, key if len(key) == 1 else None))
    async with app.run_test() as pilot:
        await Driver(pilot).sees("7 100.0%")
    assert (digits / "gpux.yml").read_text().startswith("# one\n# A small")


async def test_a_deleted_config_is_restored_by_saving(digits):
    config = digits / "gpux.yml"
    before = config.read_text()
    async with workbench(digits) as ui:
        config.unlink()
        await ui.sees("deleted; ^s restores it")
        await ui.press("ctrl+s")
        await ui.sees("✓ saved")
        assert config.read_text() == before
        await ui.press("ctrl+o", *"enc", "enter")
        await ui.sees("encoder 1.0.0")
