"""An export under a real Ray Serve, in a network namespace with nothing but loopback."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import ROOT, gpux

ISOLATED = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


@pytest.mark.frameworks
@pytest.mark.timeout(600)
@pytest.mark.parametrize("nodes", [1, 2])
def test_two_replicas_answer_and_one_goes_on_when_the_other_is_killed(digits, nodes, monkeypatch):
    variable = "GPUX_TEST_RAY_PYTHON"
    python = os.environ.get(variable) or pytest.skip(f"{variable} is not set")
    if not shutil.which("ip") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("no network namespace can be made")
    monkeypatch.setattr("gpux_tui.export.ray_config.usable_cores", lambda: 2)
    assert gpux("export", digits, "--to", "ray", "-o", "made").status == 0
    shutil.move(digits / "example.png", ".")
    expected = gpux("predict", digits, "example.png", "--json").json["predictions"]
    shutil.rmtree(digits)
    # One node finds the export in its working directory, and two by the path in serve.yaml.
    folder = Path("made").rename("moved") if nodes == 1 else Path("made")
    Path("ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    variables = os.environ | {
        "HOME": str(Path.cwd()),
        "PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "widgets"))),
        "GPUX_TOKEN": "secret",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    tour = [python, ROOT / "tests/helpers/ray_tour.py", str(nodes)]
    command = [*ISOLATED, "sh", "-c", 'ip link set lo up && "$@"', "-", *tour]
    # Its own state, or Ray would join an earlier run's cluster. Sockets need a short path.
    with tempfile.TemporaryDirectory() as state:
        variables["RAY_TMPDIR"] = state
        subprocess.run(command, cwd=folder, env=variables, check=True, timeout=400)
    found = json.loads(Path("found.json").read_text())
    assert found["first"] == [200, {"predictions": [pytest.approx(expected[0])]}]
    assert (found["statuses"], found["nodes"]) == ([200] * 5 + [401], nodes)
    assert found["after"][2:] == [found["first"]] * 38  # one may go to the replica as it dies
