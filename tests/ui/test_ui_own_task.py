"""A task file in the workbench."""

from pathlib import Path

import pytest
from driving import WIDE, workbench
from own_tasks import write_task
from small_models import passing, project_with

from gpux_tui.base.jobs import Job
from gpux_tui.project.project import open_project
from gpux_tui.project.trust import is_trusted

TASK = """\
open("ran", "w").close()
def preprocess(row):
    print("[b]got", row["text"])
    return {"x": [[len(row["text"]), 0]]}
def postprocess(outputs, row):
    return {"length": int(outputs["y"][0, 0])}
"""


@pytest.mark.slow
async def test_it_asks_once_and_then_answers_again_at_each_save():
    passing("float[N,2]")
    write_task(TASK)
    project_with("task: ./task.py")
    async with workbench(".", "run", WIDE) as ui:
        ui.controller.run.fields.fill("hello")
        await ui.press("enter")
        await ui.sees("Run task.py?")
        await ui.press("enter")
        await ui.sees("Read it, and then")
        assert not Path("ran").exists()

        await ui.press("enter")
        await ui.sees("Run task.py?")
        await ui.press("right", "enter")
        await ui.sees("length: 5")
        assert "task.py: [b]got hello" in ui.screen()
        runner = ui.controller.reloader._runner

        write_task(TASK.replace('"y"', '"z"'))
        await ui.sees("task.py:6: postprocess raised KeyError: 'z'")
        write_task(TASK.replace(": int(", ": 2 * int("))
        await ui.sees("length: 10")
        assert ui.controller.reloader._runner is runner
    assert is_trusted(open_project(None, Job()))
