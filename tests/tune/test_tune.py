"""The search, on a model where the right outcome does not depend on the processor."""

import contextlib
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from runnable_models import configure, foldable, layers, opened, workers
from support import GPUX, gpux, wait_until

from gpux_tui.base.errors import Cancelled, GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.cli.advice import in_flags
from gpux_tui.inputs.workloads import make_inputs
from gpux_tui.model.guard import ModelGuard
from gpux_tui.providers.targets import parse_target
from gpux_tui.serve.inference.predictor import Predictor
from gpux_tui.tune.options import TuneOptions
from gpux_tui.tune.report import conclusion
from gpux_tui.tune.schedule import SearchSchedule
from gpux_tui.tune.screener import Screener
from gpux_tui.tune.search import search
from gpux_tui.tune.tuning_data import TuningData

OPTIONS = ("--fixed", "--dim", "batch=2", "--min-cosine", 0.999, "--write")
CONFIG = """\
# Keep me.
name: demo
model:
  source: ./m.onnx  # the original
tolerance:
  rtol: 0
"""


@pytest.fixture
def config():
    foldable("m.onnx")
    Path("gpux.yml").write_text(CONFIG)
    return Path("gpux.yml")


@pytest.mark.slow
def test_the_winner_is_written_and_then_runs(config):
    found = gpux("tune", *OPTIONS, "--json").json
    assert (found["best"]["target"], found["best"]["verdict"]) == ("cpu:variant=fixed", "faster")
    assert found["best"]["cosine"] == pytest.approx(1)
    assert not found["batchable"]
    assert "generated inputs only" in found["notes"][0]
    written = config.read_text()
    assert written.startswith(CONFIG.partition("tolerance")[0])
    assert yaml.safe_load(written)["tolerance"] == {"min_cosine": 0.999}
    ran = gpux("run", "-i", "[[1, 2, 3, 4], [0, 0, 0, 0]]")
    assert ran.json["y"][0] == [-1, -2, -3, -4]
    assert "Ran on cpu:variant=fixed" in ran.err


@pytest.mark.full
def test_a_second_search_starts_from_the_original_and_changes_nothing(config):
    assert "Best: cpu:variant=fixed" in gpux("tune", *OPTIONS).out
    written = config.read_text()
    again = gpux("tune", *OPTIONS)
    assert "Nothing beats what you have: cpu:variant=fixed." in again.out
    assert any(line.split()[:3] == ["1", "cpu", "1.00×"] for line in again.out.splitlines())
    assert config.read_text() == written


def test_a_rejected_candidate_has_its_reason():
    project = opened(layers("m.onnx"))
    layers("faulty.onnx", fault=2)
    sample = make_inputs(project, {})
    with contextlib.closing(
        Screener(
            project, TuningData(sample, [sample.feeds], False), "latency", 1, ModelGuard(), Job()
        )
    ) as screener:
        wrong, absent = (
            screener.screen(parse_target(text), Job()).candidate
            for text in ("cpu:model=faulty.onnx", "cuda")
        )
    assert (wrong.status, absent.status) == ("rejected", "rejected")
    assert "y is off by up to" in wrong.reason
    assert wrong.cosine < 0.999
    assert "CUDA is" in absent.reason


def test_without_time_it_still_answers_and_judges_on_inputs_that_calibration_has_not_seen():
    for folder, values in (("seen", [1]), ("mine", [1, 2, 3])):
        Path(folder).mkdir()
        for value in values:
            Path(folder, f"{value}.json").write_text(json.dumps([[value] * 4]))
    layers("wrong.onnx", fault=2)
    project = opened(configure(layers("m.onnx"), runtime={"gpu": {"model": "wrong.onnx"}}))
    with pytest.raises(GpuxError, match="also used for calibration"):
        search(project, TuneOptions(inputs="seen", calibration="seen"), Job())
    found = search(project, TuneOptions(inputs="mine", calibration="seen", budget=0.01), Job())
    assert (found.best.target, found.keeps_present, found.batchable) == ("cpu", False, True)
    assert (
        conclusion(found)
        == "Best: cpu, 1.00× as fast as the original on CPU, with cosine 1.000000."
    )
    assert "judged on 2 real inputs" in found.notes[0]
    [no_time] = [note for note in found.notes if "no time to try" in note]
    assert no_time.endswith("raise the time budget.")
    assert in_flags(no_time).endswith("raise --budget.")
    assert "cpu:model=wrong.onnx, is rejected" in found.notes[-1]
    assert {each.reason for each in found.candidates[2:]} == {"the time budget ran out"}


@pytest.mark.slow
def test_a_clear_win_needs_no_final_race_and_outlasts_an_interruption(config, monkeypatch):
    monkeypatch.setattr(SearchSchedule, "has_time_to_race", lambda *_: False)
    found = gpux("tune", *OPTIONS[:-1], "--json").json
    assert (found["best"]["target"], found["best"]["verdict"]) == ("cpu:variant=fixed", None)
    assert not found["stopped"] and "no time for a final race" in " ".join(found["notes"])

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(SearchSchedule, "has_time_to_race", interrupt)
    done = gpux("tune", *OPTIONS, "-o", "search.md")
    assert (done.status, config.read_text()) == (130, CONFIG)
    assert "Best so far: cpu:variant=fixed" in done.out
    report = Path("search.md").read_text(encoding="utf-8")
    assert "> Best so far: cpu fixed" in report and "Stopped after" in report


def test_a_cancelled_search_leaves_nothing_behind(config, home):
    job = Job(lambda text, _: "Making the variant" in text and job.cancel())
    with pytest.raises(Cancelled):
        search(opened(config), TuneOptions(fixed=True), job)
    assert not list(home.glob("cache/variants/*"))
    assert not workers()


@pytest.mark.full
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")
def test_an_interrupted_command_leaves_the_config_and_no_half_written_model(encoder, home):
    before = (encoder / "gpux.yml").read_bytes()
    with subprocess.Popen(
        [*GPUX, "tune", encoder, "--write"], stderr=subprocess.DEVNULL
    ) as process:
        try:
            drafts = "cache/variants/.part-*/draft"
            wait_until(lambda: list(home.glob(drafts)) or process.poll() is not None, 60)
        finally:
            process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert not list(home.glob("cache/variants/.part-*"))
    assert (encoder / "gpux.yml").read_bytes() == before


@pytest.mark.slow
def test_a_winner_for_throughput_is_served_in_one_session_as_it_was_measured(config):
    config.write_text(CONFIG + "serving: {max_workers: 4}\n")
    found = gpux("tune", *OPTIONS, "--goal", "throughput", "--json").json
    assert "serving.max_workers is 4" in " ".join(found["notes"])
    with contextlib.closing(Predictor(opened(config), Job())) as predictor:
        served = [runner.plan.target for runner in predictor.runners]
    assert served == [parse_target(found["best"]["target"]).served()]
