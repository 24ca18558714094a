"""Test cases and unsupported steps in a project with a task file."""

import json
from pathlib import Path

import numpy as np
import pytest
from own_tasks import own_project

from gpux_tui.base.jobs import Job
from gpux_tui.build.case_records import pack_values
from gpux_tui.build.cases import record_case, replay_cases
from gpux_tui.config.checks import check_config
from gpux_tui.inputs.sources import from_typed
from gpux_tui.session.runner import Runner
from gpux_tui.tasks.opening import open_task

CHOOSER = """
    def preprocess(row):
        row["names"] = open(row["file"]).read().split()
        return {"x": [[1, 2]]}

    def postprocess(outputs, row):
        return {"file": row["file"], "name": row["names"][outputs["y"].argmax()]}
"""


def test_a_case_keeps_its_row_and_is_judged_by_the_tasks_answer():
    Path("rows.csv").write_text("file\nnames.dat\n")
    Path("names.dat").write_text("left right")
    project = own_project(CHOOSER, "evaluation: {data: rows.csv}")
    typed = '{"file": "names.dat"}'
    path = record_case(project, from_typed(project, typed), Job(), "same", typed)
    Path("names.dat").unlink()
    case = json.loads(path.read_text())
    case["outputs"] = pack_values({"y": np.float32([[1, 9]])})
    path.write_text(json.dumps(case))
    other = case | {"outputs": pack_values({"y": np.float32([[9, 1]])})}
    path.with_stem("other").write_text(json.dumps(other))
    del case["row"]
    path.with_stem("rowless").write_text(json.dumps(case))
    with Runner(project, Job()) as runner:
        statuses = {name: case.status for name, case in replay_cases(runner, Job()).items()}
    assert statuses == {"same": "match", "other": "differ", "rowless": "differ"}


@pytest.mark.parametrize("function", ["preprocess", "postprocess"])
def test_a_function_of_the_task_replaces_an_unsupported_step(function):
    config = "preprocessing: {unsupported: [preprocess]}\n"
    config += "postprocessing: {unsupported: [postprocess]}"
    project = own_project(f"def {function}(*given):\n    return {{}}", config)
    problems = check_config(Path("gpux.yml").read_text(), Path.cwd()).diagnostics
    refused = {problem.cause for problem in problems if problem.code == "unsupported"}
    assert refused == {"preprocess", "postprocess"} - {function}
    if function == "postprocess":
        open_task(project).require_supported()
