"""The cache of variants keeps to its bound, and never loses a variant that is in use."""

import os
import subprocess
import sys

import pytest
from small_models import project_with, write_model

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.eviction import evict, lease
from gpux_tui.base.home import cache_path
from gpux_tui.base.jobs import Job
from gpux_tui.providers.targets import Target
from gpux_tui.session.planning import make_plan
from gpux_tui.variants.store import SIZE_VARIABLE


class Owner:
    pass


def fill(*names):
    """Variants of 100 bytes, the first of which was used longest ago."""
    for age, name in enumerate(names):
        folder = cache_path("variants", name)
        folder.mkdir(parents=True)
        (folder / "model.onnx").write_bytes(bytes(100))
        os.utime(folder, (age, age))


def cached():
    return {path.name for path in cache_path("variants").iterdir()}


def test_the_least_recently_used_go_first():
    fill("a", "b", "c", "d")
    lease(cache_path("variants", "a"), Owner())
    evict(cache_path("variants"), 250)
    assert cached() == {"a", "d"}


def test_a_variant_stays_while_another_process_uses_it_and_no_longer():
    fill("a", "b")
    script = (
        "import sys, pathlib; from gpux_tui.base.eviction import lease\n"
        "lease(pathlib.Path(sys.argv[1]), sys); print(flush=True); sys.stdin.read()"
    )
    command = [sys.executable, "-c", script, cache_path("variants", "a")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        user.stdout.readline()
        evict(cache_path("variants"), 1)
        assert cached() == {"a"}
        user.kill()
    evict(cache_path("variants"), 1)
    assert cached() == set()


@pytest.mark.slow
def test_making_a_variant_evicts_those_of_no_living_plan(monkeypatch):
    write_model("(float[1,32] x) => (float[1,32] y) { y = MatMul(x, w) }", w=(32, 32))
    project = project_with()
    monkeypatch.setenv(SIZE_VARIABLE, "1KB")
    held = make_plan(project, Target("cpu", variant="fixed"), Job())
    dropped = make_plan(project, Target("cpu", variant="optimized"), Job()).artifact[0]
    newest = make_plan(project, Target("cpu", variant="fp16"), Job())
    assert cached() == {plan.artifact[0].parent.name for plan in (held, newest)}
    assert not dropped.exists()


def test_a_bound_that_is_no_size_is_refused(monkeypatch):
    write_model("(float[1,32] x) => (float[1,32] y) { y = MatMul(x, w) }", w=(32, 32))
    monkeypatch.setenv(SIZE_VARIABLE, "plenty")
    with pytest.raises(GpuxError, match=f"{SIZE_VARIABLE} cannot be"):
        make_plan(project_with(), Target("cpu", variant="fp16"), Job())
