"""The reports of bench, compare, eval and tune: what they say, hide and let a reader repeat."""

import json
import re
import shlex
from pathlib import Path

import pytest
from support import gpux
from task_models import reviews, sentiment, sentiment_model, write_rows

from gpux_tui.accuracy.limits import Limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.bench.benchmark import BenchOptions
from gpux_tui.bench.history import find_result, store
from gpux_tui.bench.results import RaceRow, Result
from gpux_tui.compare.parity import Parity
from gpux_tui.compare.scores import ClassChange, Scores
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.evaluate.evaluation import EvalOptions
from gpux_tui.project.project import open_project
from gpux_tui.reports.invocation import Invocation, invocation_of
from gpux_tui.reports.privacy import without_private
from gpux_tui.reports.report import Report
from gpux_tui.tune.options import TuneOptions


@pytest.fixture
def alice(tmp_path, monkeypatch):
    """Work in a folder in the home of a user, and give that home."""
    home = tmp_path / "alice o'neil"
    (home / "work").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.setenv("LOGNAME", "alice")
    monkeypatch.chdir(home / "work")
    return home


def read(name):
    return Path(name).read_text(encoding="utf-8")


def commands_in(name):
    return [shlex.split(line)[1:] for line in re.findall(r"```\n(gpux .*)\n```", read(name))]


def timed(target, milliseconds=1.0, **fields):
    times = {"median_ms": milliseconds, "process_medians_ms": [milliseconds] * 3}
    return RaceRow(target=target, status="ok", **times, **fields)


def stored(name, *rows, **fields):
    result = Result(id=name, created="", project="demo", model="m.onnx", targets=rows, **fields)
    store(result, Job())


def shared(*arguments):
    gpux(*arguments, "-o", "report.md")
    return read("report.md").replace("\\", "")


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("no file {home}/work/a.onnx.", "no file a.onnx."),
        ("cpu:model={home}/models/a.onnx,threads=1", "cpu:model=~/models/a.onnx,threads=1"),
        ("in {home}.", "in ~."),
        ("/home/bob/a.onnx and /Users/b.c.", "/home/USER/a.onnx and /Users/USER."),
        (r"C:\Users\bob\a.onnx", r"C:\Users\USER\a.onnx"),
        ("/scratch/runs-of-alice/a.onnx", "/scratch/runs-of-USER/a.onnx"),
        ("connect to host 10.1.2.3 port 22: refused", "connect to host HOST port 22: refused"),
        ("alice read data/home/2024/a.csv in /layer.0/malice/Add", None),
    ],
)
def test_paths_lose_their_users_and_nothing_else(alice, text, hidden):
    report = Report("", "", text.format(home=alice), "plain", [])
    assert without_private(report).verdict == (hidden or text)


def test_a_folder_at_the_top_is_not_cut_from_the_name_of_a_node():
    report = Report("", "", "keep=/model/layers.0/MatMul", "plain", [], folder="/model")
    assert without_private(report).verdict == report.verdict


def test_hosts_and_rows_are_named_only_when_asked():
    lost = ClassChange(label="cat", kind="lost", changed=9, count=9, example="ann (1).jpg")
    spoiled = {"class_changes": [lost], "reason": 'it loses "cat" (such as ann (1).jpg)'}
    unanswered = {"reason": "it has no answer for 1 row (a.csv, line 2: KeyError: 'my diary')"}
    rows = [
        timed("cpu", parity=Parity(status="differ", grade=Scores(count=9, passes=False, **fields)))
        for fields in (spoiled, unanswered)
    ]
    error = "bob@gpu7.corp is silent. ssh cannot resolve gpu7.corp."
    rows.append(RaceRow(target="cuda@box", env="box", host="bob@gpu7.corp", error=error))
    stored("run", *rows)
    secrets = ("ann (1)", "my diary", "bob", "gpu7")

    report = shared("history", "--show", "run")
    assert [secret for secret in secrets if secret in report] == []
    assert 'it loses "cat"\n' in report and "no answer for 1 row\n" in report
    assert "cuda@box failed: box is silent." in report
    assert not any(secret in shared("compare", "run", "run") for secret in secrets)
    whole = shared("history", "--show", "run", "--include-private")
    assert all(secret in whole for secret in secrets)


def test_an_input_that_no_shape_could_read_is_not_quoted():
    error = "task.py raised ValueError: my diary"
    rows = [RaceRow(target="cpu", dims={"n": n}, status="failed", error=error) for n in (1, 2)]
    stored("run", *rows, invocation=Invocation(words=["gpux", "bench", "--input", "INPUT"]))
    report = shared("history", "--show", "run")
    assert "cpu failed at 2 shapes" in report and "my diary" not in report


def test_a_comparison_is_written_even_when_its_gate_fails():
    stored("20260101-000001-aaaa", timed("cpu"), timed("cuda"), conditions={"system": "old"})
    stored("20260101-000002-bbbb", timed("cpu", 1.5), timed("cuda", 0.5))
    assert gpux("compare", "last~1", "last", "--fail-slower", 10, "-o", "c.md").status == 1
    report = read("c.md")
    assert "> B is worse than A: cpu (+50.0% ±5% slower)." in report
    assert "gate of 10%: ✗ fails" in report and "| system | old | – |" in report
    stored("20260101-000003-cccc", timed("cpu"))
    [command] = commands_in("c.md")
    assert "B fails the gate of 10%: cpu (+50.0%" in gpux(*command, "-o", "c.json").err
    assert json.loads(read("c.json")) == gpux(*command, "--json").json


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("eval", "-o", "r.pdf"), "End it in .html, .json or .md"),
        (("eval", "--data", "rows.json", "-o", "./rows.json"), "an input of this command"),
        (("tune", "-i", "rows.json", "-o", "rows.json"), "an input of this command"),
        (("tune", "-o", "rows.json/r.html"), "is not a folder"),
        (("compare", "last", "rows.json", "-o", "rows.json"), "an input of this command"),
        (("history", "--show", "rows.json", "-o", "rows.json"), "an input of this command"),
        (("history", "-o", "r.html"), "--show last"),
    ],
)
def test_a_bad_output_is_refused_before_the_work(arguments, words):
    sentiment()
    Path("rows.json").write_text("[]")
    done = gpux(*arguments)
    assert (done.status, done.out, read("rows.json")) == (1, "", "[]")
    assert words in done.err


def test_a_command_names_its_project_as_a_colleague_would(alice, monkeypatch):
    sentiment()
    Path("other.yml").write_text(read("gpux.yml"))
    sentiment_model("-bare.onnx")
    names = {".": ".", "other.yml": "other.yml", "./-bare.onnx": "./-bare.onnx", "digits": "digits"}
    for typed, word in names.items():
        assert invocation_of("tune", open_project(typed, Job()), {}).words[2] == word
    monkeypatch.chdir(alice)
    assert invocation_of("tune", open_project(str(alice / "work"), Job()), {}).words[2] == "work"


REQUEST = DataRequest("-a b.csv", {"text": "it's"}, {"a b": "POS"}, "names", 7, "macro_f1")
LIMITS = Limits(max_drop=0.007, min_agreement=1.0, max_kl=0.0)
TARGETS = ["cpu", 'cpu:model="a, b.onnx"']


@pytest.mark.parametrize(
    ("command", "work", "options"),
    [
        (
            "bench",
            "gpux_tui.bench.benchmark.benchmark",
            BenchOptions(TARGETS, {"x.0": [1, 8]}, "gpux.yml", 0.5, 4, 0, "cpu", trust=True),
        ),
        (
            "eval",
            "gpux_tui.evaluate.evaluation.evaluate",
            EvalOptions(TARGETS, REQUEST, LIMITS, 2.0, True),
        ),
        (
            "tune",
            "gpux_tui.tune.search.search",
            TuneOptions({"n": 2}, 0.9, "in", "seen", 9.5, "size", True, REQUEST, LIMITS, "default"),
        ),
    ],
    ids=["bench", "eval", "tune"],
)
def test_the_options_of_a_pane_come_back_from_their_command(command, work, options, monkeypatch):
    project = sentiment()
    received = []

    def receive(_project, options, *_, **__):
        received.append(options)
        raise GpuxError("That is far enough.")

    monkeypatch.setattr(work, receive)
    gpux(*invocation_of(command, project, options.as_flags()).words[1:])
    assert received == [options]


@pytest.mark.slow
def test_the_command_of_a_benchmark_repeats_it_and_has_the_input_only_when_asked(alice):
    sentiment()
    rival = f'cpu:model="{sentiment_model(alice / "rival $x.onnx")}"'
    race = ("bench", "-t", rival, "-i", "a 'good' diary", "--runs", 2, "--warmup", 0)
    assert gpux(*race, "-o", "all.md", "--include-private").status == 0
    first = find_result("last")
    [command] = commands_in("all.md")
    assert gpux(*command).status == 0
    assert find_result("last").conditions == first.conditions

    report = shared("history", "--show", "last")
    assert not re.search("alice|neil|diary", report)
    assert "diary" not in gpux("history", "--show", "last", "--json").out
    [command] = commands_in("report.md")
    assert gpux(*command).status == 0
    assert find_result("last").targets[0].model_hash == first.targets[0].model_hash


@pytest.mark.slow
def test_the_command_of_an_evaluation_repeats_it():
    sentiment()
    sentiment_model("rival.onnx", odd=3)
    write_rows([*reviews(40), ("bad odd", "NEG")], "my rows.csv", "a b,label")
    flags = ("--data", "my rows.csv", "--column", "text=a b", "--max-drop", "0.7%", "--json")
    first = gpux("eval", "-t", "cpu:model=rival.onnx", *flags, "--budget", 0.01, "-o", "e.md")
    report = read("e.md")
    assert "> cpu:model=rival.onnx fails: its accuracy drops by 2.44 points" in report
    assert "changed the answer on 1 row" in report and "bad odd" not in report
    [command] = commands_in("e.md")
    assert (first.status, gpux(*command, "-o", "e.json").status) == (1, 1)
    again = json.loads(read("e.json"))
    for key in ("data", "limits", "changes", "reference"):
        assert again[key] == first.json[key]
