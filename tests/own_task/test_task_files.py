"""A task file in the config: its checks, consent to it, and what depends on its content."""

import re
import shutil
from pathlib import Path

import pytest
from own_tasks import forecaster, own_project, write_task
from small_models import passing
from support import gpux

from gpux_tui.base.jobs import Job
from gpux_tui.config.checks import check_config
from gpux_tui.config.completion import completions_at
from gpux_tui.config.reference import json_schema
from gpux_tui.config.task_code import read_task_code
from gpux_tui.inputs.rows import RowItem
from gpux_tui.project.project import open_project
from gpux_tui.project.trust import following, is_trusted, trusting
from gpux_tui.tasks.fingerprint import inputs_fingerprint, project_fingerprint, values_key
from gpux_tui.tasks.opening import task_of
from gpux_tui.variants.samples import row_key

LEAVES_MARK = "open('ran', 'w').close()\n"


def reopened(name=None):
    return open_project(name, Job())


@pytest.mark.parametrize(
    ("code", "keys", "found"),
    [
        ("def preprocess(row): pass", "task: ./task.py", None),
        ("", "task: ./taks.py", ("file-missing", 'Did you mean "task.py"')),
        ("", "task: ./task", ("unknown-value", "./task.py")),
        ("x = 1\ndef f(:\n", "task: task.py", ("task-syntax", "task.py:2: SyntaxError")),
        ("\0", "task: task.py", ("task-syntax", "task.py:1")),
        ("\ndef post_process(o, r): pass", "task: task.py", ("task-name", "task.py:2")),
        ("higher_is_better = False", "task: task.py", ("task-name", "HIGHER_IS_BETTER")),
        ("def metrics(): pass\ndef metric(): metrics()", "task: task.py", None),
        ("", "task_env: other", ("no-effect", "without a task file")),
        ("", "task: task.py\nevaluation: {columns: {series: path}, metric: custom}", None),
    ],
)
def test_a_task_file_is_checked_from_its_text(code, keys, found):
    passing("float[N,2]")
    Path("task.py").write_text(code)
    problems = check_config(f"name: a\nmodel: {{source: model.onnx}}\n{keys}", Path.cwd())
    assert [problem.code for problem in problems.diagnostics] == list(found or ())[:1]
    assert all(found[1] in problem.message for problem in problems.diagnostics)


def test_editors_offer_and_accept_a_task_file():
    assert ("./task.py", "") in completions_at(["task: "], 0, 6, None, None).choices
    pattern = json_schema()["properties"]["task"]["pattern"]
    accepted = [name for name in ("tag", "code/ocr.py", "ocr") if re.search(pattern, name)]
    assert accepted == ["tag", "code/ocr.py"]


def test_the_files_of_a_task_are_found_without_running_it():
    write_task(LEAVES_MARK + "import cv2, json\nfrom pack import a\nK = H / 'assets' / 'k.txt'")
    write_task("", "pack/__init__.py")
    write_task("from . import b\nopen('.env'), open('../x'), row['assets']", "pack/a.py")
    for name in ("pack/b.py", "pack/unused.py", "assets/k.txt", "assets/other.txt", ".env"):
        write_task("", name)
    code = read_task_code(Path("task.py"))
    modules = ["pack/__init__.py", "pack/a.py", "pack/b.py", "task.py"]
    assert sorted(map(code.name_of, code.sources)) == modules
    assert list(map(code.name_of, code.data_files)) == ["assets/k.txt"]
    assert code.libraries == ["cv2"]
    assert not Path("ran").exists()


def test_nothing_runs_the_file_without_consent():
    forecaster(2)
    write_task(LEAVES_MARK)
    for command in ("predict . hello", "eval", "tune", "run -i hi", "export -o out", "serve"):
        refused = gpux(*command.split())
        assert refused.status == 1
        assert "let it run with --trust" in refused.err, command
    assert not Path("ran").exists()


def test_looking_at_a_project_never_runs_even_a_trusted_file():
    project = own_project(LEAVES_MARK + "HIGHER_IS_BETTER = False\ndef metric(p, r): pass")
    assert gpux("validate").status == gpux("inspect").status == 0
    assert task_of(project).metric_info().higher_is_better is False
    project_fingerprint(project)
    assert not Path("ran").exists()


def test_consent_is_for_one_text_at_one_path(home, tmp_path_factory):
    forecaster(2)
    files = set(Path.cwd().rglob("*"))
    assert not is_trusted(reopened())
    trusting(reopened(), Job())
    before = reopened()
    assert is_trusted(before)
    assert set(Path.cwd().rglob("*")) == files
    assert (home / "trusted.json").is_file()

    copy = shutil.copytree(Path.cwd(), tmp_path_factory.mktemp("other") / "copy")
    assert not is_trusted(following(before, reopened(str(copy)), Job()))
    write_task("level_of = max", "scaling.py")
    assert "has changed since you trusted it" in gpux("eval").err
    following(before, reopened(), Job())
    assert is_trusted(reopened())


def test_consent_holds_for_one_command_if_it_cannot_be_stored(home):
    forecaster(2)
    (home / "trusted.json").write_text("{")
    warnings = []
    assert is_trusted(trusting(reopened(), Job(on_warning=warnings.append)))
    assert "cannot be remembered" in warnings[0]


@pytest.mark.parametrize("name", ["task.py", "scaling.py", "unit.txt"])
def test_each_file_of_a_task_keys_the_caches_and_is_never_overwritten(name):
    forecaster(2)
    before = project_fingerprint(reopened()), inputs_fingerprint(reopened())
    text = Path(name).read_text() + "\n# changed"
    Path(name).write_text(text)
    assert project_fingerprint(reopened()) != before[0]
    assert inputs_fingerprint(reopened()) != before[1]
    assert "cannot be overwritten" in gpux("run", "-i", "[[1]]", "-o", name).err
    assert Path(name).read_text() == text


def test_a_row_is_hashed_by_the_content_of_its_files():
    for name, content in {"a.png": b"1", "b.png": b"1", "c.png": b"2"}.items():
        Path(name).write_bytes(content)
    a, b, c = (values_key([RowItem({"image": f"{name}.png"}, Path.cwd())]) for name in "abc")
    assert a == b != c
    labelled = RowItem({"id": 1, "image": "a.png", "label": "x"}, Path.cwd())
    cropped = RowItem({"image": "a.png", "left": 5}, Path.cwd())
    assert row_key(labelled) == row_key(Path("b.png")) != row_key(cropped)
