"""The functions of a task file, in real workers."""

import datetime
import sys
import threading
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from own_tasks import own_project, write_task
from support import is_gone, wait_until

from gpux_tui.base.errors import Cancelled, GpuxError, RunTimeout, WorkerDied
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import to_json
from gpux_tui.tasks.opening import open_task
from gpux_tui.tasks.task import TaskError
from gpux_tui.workers.environments import Environment, Remote, register

# It does whatever its row says, so that one worker serves many cases.
OBEYING = """
    import ctypes, os, sys, time
    import numpy as np

    def preprocess(row):
        exec(row.get("do", ""))
        return eval(row.get("feeds", "{'x': [[1, 2]]}"))

    def postprocess(outputs, row):
        return eval(row.get("answer", "{}"))
"""


def answer(task, job=None, **row):
    [example] = task.preprocess(row, job or Job())
    return task.postprocess([(example, {"y": example.feeds["x"]})])


def test_values_go_both_ways_and_faults_show_their_line():
    write_task("def fail():\n    return {}['k']", "helper.py")
    task = open_task(own_project(OBEYING + "    import helper"))
    cells = {
        "bytes": b"\0\xff",
        "nested": {"list": [1, None, b""]},
        "time": datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC),
        "date": datetime.date(2020, 1, 2),
        "span": datetime.timedelta(1, 2),
        "price": Decimal("1.10"),
        "array": np.arange(2, dtype="u1"),
    }
    seen = answer(task, answer="{key: repr(cell) for key, cell in row.items()}", **cells)
    assert {key: seen[key] for key in cells} == {key: repr(cell) for key, cell in cells.items()}

    numpy_values = "{'a': np.float32(0.1), 'b': (np.int64(2), np.True_), 'c': outputs['y'].T}"
    written = to_json(answer(task, answer=numpy_values), indent=False)
    assert written == b'{"a":0.1,"b":[2,true],"c":[[1.0],[2.0]]}'
    assert answer(task, do="row['kept'] = range(3)", answer="{'n': len(row['kept'])}") == {"n": 3}

    faults = [
        ({"do": "1 / 0"}, "task.py:5: preprocess raised ZeroDivisionError"),
        ({"do": "helper.fail()"}, "helper.py:2, from task.py:5: preprocess raised KeyError: 'k'"),
        ({"do": "sys.exit(0)"}, "task.py:5: preprocess raised SystemExit"),
        ({"do": "input()"}, "task.py:5: preprocess raised EOFError"),
        ({"do": "import unlisted"}, "task_env"),
        ({"feeds": "None"}, "task.py:4: preprocess returned None"),
        ({"feeds": "{'x': [1, 2]}"}, r"task.py:4: .* Expected float32 \[N, 2\]"),
        ({"answer": "[1]"}, "task.py:8: postprocess returned a value of type list"),
        ({"answer": "{'s': {1}}"}, 'task.py:8: .* set in "s"'),
        ({"answer": "{'m': np.array([np.nan])}"}, 'task.py:8: .* NaN .* "m"'),
    ]
    write_task("open('ran', 'w')", "unlisted.py")
    for row, message in faults:
        with pytest.raises(GpuxError, match=message):
            answer(task, **row)

    printed = []
    noise = "print('a'); os.write(1, b'b' * 10**6); sys.stdout = None"
    assert answer(task, Job(on_output=printed.append), do=noise) == {}
    assert "task.py: a" in printed
    assert not Path("ran").exists()
    assert not Path("__pycache__").exists()

    pid = answer(task, answer="{'pid': os.getpid()}")["pid"]
    task.close()
    assert is_gone(pid)


@pytest.mark.slow
def test_a_crash_or_a_hang_costs_only_its_row():
    task = open_task(own_project(OBEYING, "runtime: {timeout: 0.5}"))
    # A new worker runs the text that was consented to, and not the file.
    write_task("raise SystemExit")
    with pytest.raises(WorkerDied, match=r"task\.py:5: preprocess ended its process"):
        answer(task, do="ctypes.string_at(0)")
    assert answer(task) == {}
    with pytest.raises(RunTimeout, match=r"task\.py:9: postprocess did not finish in 0\.5 s"):
        answer(task, answer="sum(range(10**12))")
    assert answer(task) == {}
    for expected in (WorkerDied, WorkerDied, TaskError):
        with pytest.raises(expected):
            answer(task, do="os._exit(3)")


@pytest.mark.slow
def test_a_hang_holds_up_no_other_call_and_can_be_cancelled():
    task = open_task(own_project(OBEYING, "runtime: {timeout: 250}"))
    job = Job()
    outcomes = []

    def hang():
        with pytest.raises(Cancelled) as caught:
            answer(task, job, answer="open('began', 'w') and time.sleep(999)")
        outcomes.append(caught)

    thread = threading.Thread(target=hang)
    thread.start()
    wait_until(Path("began").exists)
    assert answer(task, answer="{'a': 1}") == {"a": 1}
    job.cancel()
    thread.join()
    assert outcomes


def test_the_file_runs_in_the_named_environment_if_that_is_here():
    register(Environment(name="theirs", python=sys.executable, variables={"WHOSE": "theirs"}))
    register(Environment(name="far", python="python", ssh=Remote(destination="far", root="/")))
    task = open_task(
        own_project("import os\n\nraise OSError(os.environ['WHOSE'])", "task_env: theirs")
    )
    with pytest.raises(TaskError, match=r"task\.py:3: the file raised OSError: theirs"):
        task.start(Job())
    for name, message in {"far": "on another machine", "thiers": 'mean "theirs"'}.items():
        with pytest.raises(GpuxError, match=message):
            open_task(own_project("", f"task_env: {name}"))
