import contextlib
import json
import re
import shlex
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import awkward_models
import numpy as np
import onnx
import pytest
from driving import WIDE, quicken, workbench
from onnx import numpy_helper
from runnable_models import configure, foldable, opened, workers
from support import gpux
from task_models import ruined_classifier

from gpux_tui.base.jobs import Job
from gpux_tui.config.edits import set_key
from gpux_tui.providers.targets import Target, parse_target
from gpux_tui.serve.inference.predictor import Predictor
from gpux_tui.tune.options import TuneOptions
from gpux_tui.tune.search_space import SearchSpace
from gpux_tui.ui.actions import all_actions
from gpux_tui.ui.app import Workbench
from gpux_tui.ui.bars import PANES
from gpux_tui.ui.panes import serve


def set_in(config, path, value):
    config.write_text(set_key(config.read_text(), path.split("."), value))


@pytest.mark.slow
async def test_f5_races_and_the_result_is_kept(digits, tmp_path):
    config = quicken(digits)
    async with workbench(digits, size=WIDE) as ui:
        pane = ui.controller.bench
        await ui.press("4", "w")
        await ui.sees("no result yet")
        await ui.choose_targets("t", "cpu cpu:threads=1 cuda")
        await ui.press("f5")
        await ui.idle()
        assert [row.status for row in pane.result.targets] == ["ok", "ok", "failed"]
        assert "✓ match" in ui.screen() and "▲ cpu:threads=1" in ui.screen()
        was_log = pane.plots[0].chart.x_log
        await ui.press("l")
        assert pane.plots[0].chart.x_log != was_log
        await ui.press("v", "v")
        await ui.sees("Latency over time")
        await ui.press("end", "c")
        await ui.sees("gpux env add cuda")
        await ui.press("escape", "up")
        await ui.fill("e", "out.csv")
        assert "cpu:threads=1" in (tmp_path / "out.csv").read_text()

        pane.result.winners = {"batch=1": "cpu:threads=1"}  # whoever won a race this short
        await ui.press("w")
        assert (
            "backend: cpu  # auto is the first ready" in config.read_text()
            and "threads: 1" in config.read_text()
        )

        await ui.choose_targets("t", "")
        await ui.fill("d", "batch=1,4")
        await ui.press("f5")
        await ui.sees("Items a second by batch")
        await ui.idle()
        await ui.press("home", "h")
        await ui.sees("Past runs")
        await ui.press("end", "enter", "v")
        await ui.sees("past cpu")
        assert "Since 2" in ui.screen()
        await ui.fill("e", "both.md")
    report = Path("both.md").read_text(encoding="utf-8")
    assert report.startswith("# Two benchmarks of digits")
    assert "gpux bench digits --target cpu --target cpu:threads=1 --target cuda\n" in report
    assert "gpux bench digits --dim batch=1,4\n" in report
    assert not workers(recursive=True)


@pytest.mark.slow
async def test_the_saved_winner_is_what_run_and_serve_then_use(digits):
    winner = "cpu:variant=fixed,threads=1,streams=2"
    quicken(digits)
    async with workbench(digits, "bench") as ui:
        await ui.choose_targets("t", winner)
        await ui.fill("d", "batch=3")
        await ui.press("f5")
        await ui.idle()
        ui.controller.bench.result.winners = {"batch=3": winner}  # whoever won a race this short
        await ui.press("w")
        await ui.sees("is saved in gpux.yml")
    images = np.zeros((3, 1, 8, 8), np.float32)
    ran = gpux("run", digits, "-i", images.tolist())
    assert (np.shape(ran.json["logits"]), f"Ran on {winner} " in ran.err) == ((3, 10), True)
    assert gpux("run", digits, "-i", images[:1].tolist()).status == 1
    with contextlib.closing(Predictor(opened(digits), Job())) as predictor:
        assert [each.plan.target for each in predictor.runners] == [parse_target(winner).served()]


@pytest.mark.slow
async def test_why_goes_to_the_faulty_node(digits):
    model = onnx.load(digits / "model.onnx")
    bias = next(t for t in model.graph.initializer if t.name == "features.conv2.bias")
    bias.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(bias) + np.float32(1), bias.name))
    onnx.save(model, digits / "faulty.onnx")
    set_in(quicken(digits), "benchmark.targets", ["cpu:model=faulty.onnx"])
    async with workbench(digits) as ui:
        await ui.press("f5")
        await ui.idle()
        assert "✗ differ" in ui.screen()
        await ui.press("w")
        assert "faulty" not in ui.controller.config.editor.text.partition("benchmark")[0]
        await ui.press("y")
        await ui.sees('Press y again to go to "/features/conv2/Conv"')
        await ui.press("y")
        await ui.until(lambda: ui.app.pane_name == "model")
        assert ui.controller.model.node.name == "/features/conv2/Conv"


async def test_quitting_lets_cancelled_work_finish(digits):
    finished = []

    def wind_down(job):
        job.stop_event.wait()
        time.sleep(0.1)
        finished.append(job)

    async with workbench(digits) as ui:
        ui.app.tasks.start("slow", wind_down, print, print)
    assert finished


@pytest.mark.slow
async def test_escape_and_quitting_stop_a_run_that_never_ends(awkward):
    async with workbench(awkward["slow_loop"]) as ui:
        resident = len(workers(recursive=True))
        await ui.press("f5")
        await ui.sees("Running the reference")
        await ui.press("f6")
        assert "still running" in ui.app._message.plain
        await ui.press("4", "escape")
        await ui.sees("Cancelled. Press F5")
        await ui.until(lambda: len(workers(recursive=True)) == resident)
        await ui.press("5", "enter")
        await ui.until(lambda: re.search(r"Running [1-9]\d* s", ui.screen()))
    assert not workers(recursive=True)


@pytest.mark.slow
async def test_escape_keeps_the_rows_that_were_measured(digits, tmp_path, home):
    set_in(digits / "gpux.yml", "benchmark", {"budget": 600, "targets": ["cpu", "cpu:spin=true"]})
    async with workbench(digits, size=WIDE) as ui:
        pane = ui.controller.bench
        await ui.press("f5")
        await ui.sees("so far")
        await ui.press("escape")
        await ui.sees("Incomplete results")
        assert [(row.incomplete, row.runs > 0) for row in pane.result.targets] == [(True, True)] * 2
        assert "★" not in ui.screen() and "so far" not in ui.screen()
        before = ui.controller.config.editor.text
        await ui.press("w")
        assert ui.controller.config.editor.text == before
        (tmp_path / "link.json").symlink_to(digits / "model.onnx")
        await ui.fill("e", "link.json")
        await ui.until(lambda: "is the model itself" in pane.notes.text)
        await ui.fill("e", "part.md")
        assert "Incomplete, so no winner" in (tmp_path / "part.md").read_text(encoding="utf-8")
    assert not list(home.glob("history/*"))


@pytest.mark.slow
async def test_escape_keeps_the_candidates_and_the_best_so_far():
    config = configure(foldable("m.onnx")) / "gpux.yml"
    before = config.read_text()
    async with workbench(config, "tune", WIDE) as ui:
        pane = ui.controller.tune
        pane.options = TuneOptions(dims={"batch": 2}, fixed=True, min_cosine=0.999)
        await ui.press("s")
        await ui.sees("accepted")
        await ui.press("escape")
        await ui.sees("Candidates (incomplete)")
        assert "accepted" in ui.screen() and "did not finish" in ui.screen()
        assert "★" not in ui.screen()
        await ui.press("s")
        await ui.sees("Escape keeps number")
        await ui.press("escape")
        await ui.sees("Candidates (stopped)")
        assert "★ best" in ui.screen() and config.read_text() == before
        assert pane.result.stopped and pane.selected.target.startswith("cpu:variant=fixed")
        await ui.press("w")
        await ui.until(lambda: "variant: fixed" in ui.controller.config.editor.text)


@pytest.mark.slow
async def test_run_classifies_a_picture_and_runs_again_on_reload(digits):
    async with workbench(digits, "run") as ui:
        pane = ui.controller.run
        await ui.press("ctrl+f", *"example.p", "down", "enter")
        await ui.sees("7 100.0% ███")
        await ui.press("ctrl+r")
        await ui.until((digits / "gpux-cases/case-1.json").exists)
        set_in(digits / "gpux.yml", "outputs.logits.labels", list("abcdefghij"))
        await ui.sees("h 100.0% ███")
        pane.fields.text.value = '{"image": [1.5]}'
        await ui.press("enter")
        await ui.sees('The input "image" has the shape [1]')


@pytest.mark.slow
async def test_the_serve_pane_exports(digits):
    async with workbench(digits, "serve") as ui:
        await ui.fill("e", "digits", None)
        await ui.until(lambda: "an export never overwrites files" in ui.controller.serve.view.text)
        await ui.fill("e", "out", "triton")
        await ui.sees("tritonserver --model-repository")
    assert Path("out/digits/config.pbtxt").is_file()


@pytest.mark.slow
async def test_the_server_starts_answers_and_stops(digits):
    set_in(digits / "gpux.yml", "serving", {"port": 0, "batch_size": 4})
    async with workbench(digits, "serve", WIDE) as ui:
        pane = ui.controller.serve
        await ui.press("c")
        await ui.sees("Start the server first")
        await ui.press("s")
        await ui.sees("✓ Serving digits")
        await ui.press("c")
        address = pane.server.url.replace("http://127.0.0.1", "localhost")
        curl = ["curl", f"{address}/classify", "--data-binary", "@digits/example.png"]
        assert shlex.split(ui.app.clipboard) == curl
        await ui.fill("o", None, 20, 0.5)
        await ui.sees("It cycled through")
        assert "Latency by rate" in ui.screen() and pane.load_plot.chart.series[0].x == [20]
        await ui.until(lambda: len(pane.logged) > 10)
        assert {(each.path, each.status) for each in pane.logged} == {("/classify", 200)}
        await ui.until(lambda: pane.readings and pane.readings[-1]["batch_sizes"])
        assert pane.plots[3].chart.series[0].y
        process = pane.server._child.process
        await ui.press("s")
        await ui.idle()
        assert "Stopped" in ui.screen() and process.poll() is not None


@pytest.mark.parametrize("is_listening", [False, True])
@pytest.mark.slow
async def test_escape_while_the_server_starts_leaves_none(digits, monkeypatch, is_listening):
    set_in(digits / "gpux.yml", "serving", {"port": 0})
    monkeypatch.setattr(
        serve, "example_line", lambda _, __, job: job.stop_event.wait() and job.check()
    )
    async with workbench(digits, "serve") as ui:
        await ui.press("s")
        server = ui.controller.serve.server
        await ui.until(lambda: server.url or not is_listening)
        await ui.sees("Starting. Press")
        await ui.press("escape")
        await ui.idle()
        assert server._child.process.poll() is not None
        assert "Stopped" in ui.screen()


@pytest.mark.slow
async def test_the_serve_pane_shows_when_the_server_is_unhealthy(digits):
    set_in(digits / "gpux.yml", "serving", {"port": 0})
    async with workbench(digits, "serve") as ui:
        pane = ui.controller.serve
        await ui.press("s")
        await ui.sees("✓ Serving digits")
        away = (digits / "model.onnx").rename(digits / "away")
        for worker in workers(pane.server._child.process.pid, recursive=True):
            worker.kill()
        await ui.sees("✗ Unhealthy.")
        assert "✓ Serving" not in ui.screen()
        away.rename(digits / "model.onnx")
        await ui.sees("✓ Serving digits")


@pytest.mark.slow
async def test_tune_streams_candidates_and_saves_only_a_gain(digits):
    config = digits / "gpux.yml"
    before = config.read_text()
    async with workbench(digits, "tune", WIDE) as ui:
        pane = ui.controller.tune
        await ui.fill("o", "2")
        await ui.sees('The cosine cannot be "2"')
        await ui.fill("o", "0.9", None, None, None, None, "2")
        await ui.press("s")
        await ui.until(lambda: pane.result)
        await ui.idle()
        assert "generated inputs only" in " ".join(pane.result.notes)
        await ui.press("w")
        assert (config.read_text() == before) == pane.result.keeps_present


@pytest.mark.slow
async def test_an_environment_is_added_and_removed(digits):
    async with workbench(digits, "hardware", WIDE) as ui:
        pane = ui.controller.hardware
        await ui.sees("cores usable")
        assert "← auto" in ui.screen()
        await ui.press("x")
        await ui.sees('"default" is the environment')
        await ui.fill("a", "mine", sys.executable, None, "ONE=1")
        await ui.until(lambda: any(state.env == "mine" for state in pane.states))
        pane.table.move_to([state.env for state in pane.states].index("mine"))
        await ui.press("l")
        await ui.sees("It printed nothing")
        await ui.press("enter", "x", "enter")
        await ui.until(lambda: all(state.env != "mine" for state in pane.states))


@pytest.mark.slow
async def test_the_mouse_help_and_the_palette_reach_everything(digits):
    async with workbench(digits) as ui:
        await ui.pilot.click("#tabs", offset=(ui.screen().split("\n")[1].index("Serve"), 0))
        await ui.until(lambda: ui.app.pane_name == "serve")
        await ui.press("f3", "f3", "f3")
        await ui.pilot.click(ui.controller.model.table, offset=(9, 5))
        assert ui.controller.model.table.cursor == 3
        await ui.pilot.click("#keys", offset=(ui.screen().split("\n")[-1].index("Help"), 0))
        await ui.sees("Keys")
        listed = " ".join(ui.app.screen.view.text.split())
        assert all(action.meaning in listed for action in all_actions(Workbench))
        await ui.press("escape", "ctrl+p", *"model flow")
        await ui.sees("Model: Flow")
        await ui.press("enter")
        await ui.until(lambda: ui.controller.model.view.title == "Flow")
        assert len(list(ui.controller.commands())) == len(list(all_actions(Workbench))) - 1


@pytest.mark.slow
def test_the_workbench_never_imports_the_runtime(digits):
    script = (
        "import asyncio, json, sys; from driving import workbench\n"
        "async def main():\n"
        "    async with workbench(sys.argv[1]) as ui:\n"
        "        await ui.press('f5'); await ui.idle()\n"
        "        return ui.controller.bench.result.targets[0].runs\n"
        "print(json.dumps([asyncio.run(main()), 'onnxruntime' in sys.modules]))"
    )
    quicken(digits)
    tests = awkward_models.__file__.removesuffix("awkward_models.py")
    ran = subprocess.run([sys.executable, "-c", script, digits], cwd=tests, capture_output=True)
    assert json.loads(ran.stdout) == [12, False]


# What the Run pane says of each model that it cannot run on generated inputs.
REFUSALS = {
    "unknown_rank": "unknown rank",
    "shape_as_input": "is a shape",
    "duplicate_node_names": 'both named "layer"',
    "unknown_custom_op": "FancyPool",
    "opset_too_new": "opset 99",
    "ir_too_new": "IR version 99",
    "missing_external_data": "missing_external_data.onnx_data",
    "lfs_pointer": "Git LFS pointer",
    "truncated_file": "truncated",
    "empty_file": "is empty",
}


# The commands take every awkward model. The panes take the refused ones, and half of the others.
RUNNABLE = sorted(set(awkward_models.GENERATORS) - {"slow_loop", *REFUSALS})


@pytest.mark.full
@pytest.mark.parametrize("name", [*REFUSALS, *RUNNABLE[::2]])
async def test_every_pane_takes_an_awkward_model(awkward, name):
    async with workbench(awkward[name], size=WIDE) as ui:
        controller = ui.controller
        is_model = name not in ("lfs_pointer", "truncated_file", "empty_file")
        assert (controller.model.survey is not None) == is_model
        await ui.press("down", "f", "end", "o")
        for pane in PANES:
            ui.app.action_pane(pane)
        controller.bench.options = replace(controller.bench.options, runs=2, warmup=0)
        await ui.press("f5")
        await ui.idle()
        await ui.press("f3", "enter")
        await ui.idle()
        run = controller.run.predictions
        if name in REFUSALS:
            assert (
                REFUSALS[name] in run.output.text and REFUSALS[name] in controller.bench.notes.text
            )
        else:
            assert run.attempt.summaries and controller.bench.result.targets[0].runs == 2


@pytest.mark.full
async def test_minilm_races_on_openvino_and_embeds_a_sentence(minilm, environment):
    environment("openvino")
    async with workbench(minilm / "onnx/model.onnx", "run") as ui:
        await ui.press(*"a cat", "enter")
        await ui.sees("last_hidden_state  float32 [1, 4, 384]")
        ui.controller.bench.options = replace(ui.controller.bench.options, runs=4, warmup=1)
        await ui.press("f5")
        await ui.idle()
        assert re.search("▲.* openvino .*✓ match", ui.screen())


@pytest.mark.slow
async def test_any_point_of_a_search_is_read_saved_and_shown_by_layer(monkeypatch):
    monkeypatch.setattr(SearchSpace, "stages", lambda *_: [[Target("cpu", variant="int8-narrow")]])
    monkeypatch.setattr(SearchSpace, "with_other_settings", lambda *_: [])
    config = ruined_classifier().location.config_path
    async with workbench(config, "tune", WIDE) as ui:
        pane = ui.controller.tune
        await ui.fill("d", "data.csv", "1")
        await ui.sees("1 would allow any drop")
        await ui.fill("d", "data.csv", "2%")
        await ui.fill("o", None, None, None, None, "size")
        await ui.press("s")
        await ui.sees("Held out: accuracy 100.0%")
        await ui.until(lambda: pane.result)
        await ui.sees("┊ limit")
        await ui.fill("e", "search.html")
        await ui.sees("Wrote ")
        page = Path("search.html").read_text(encoding="utf-8")
        assert "gpux tune . --data data.csv --max-drop 2% --goal size<" in page
        assert "Held out: accuracy 100.0%" in page and "Size by accuracy" in page
        cell = next(cell for cell, label in pane.plot._cells.items() if label.text == "2")
        await ui.pilot.click(
            pane.plot, offset=tuple(pane.plot.gutter.top_left[n] + cell[n] for n in (0, 1))
        )
        await ui.sees("It is rejected: its accuracy drops")
        await ui.press("w")
        await ui.sees("outside the limit")
        await ui.press("enter")
        assert "variant" not in config.read_text()
        await ui.press("down", "w")
        await ui.until(lambda: "keep: [b]" in config.read_text())
        await ui.idle()
        await ui.press("m")
        await ui.sees("Most sensitive")
        assert re.search(r"▌b +MatMul +float32 +[\d.]+%", ui.screen())
        await ui.press("f")
        await ui.sees("sensitivity")
