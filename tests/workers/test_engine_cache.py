"""The cache of compiled engines keeps to its bound, and never loses an engine that is in use."""

import os
import subprocess
import sys

import pytest

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.home import cache_path
from gpux_tui.workers.hosts import ENGINE_CACHE_VARIABLE, LocalHost


def fill(*keys):
    """Cache engines of 100 bytes, the first of which was used longest ago."""
    for age, key in enumerate(keys):
        folder = cache_path("engines", key)
        (folder / "compiled").mkdir(parents=True)
        (folder / "compiled" / "engine").write_bytes(bytes(100))
        os.utime(folder, (age, age))


def cached():
    return {path.name for path in cache_path("engines").iterdir()}


def test_the_least_recently_used_engines_go_first(monkeypatch):
    monkeypatch.setenv(ENGINE_CACHE_VARIABLE, "250")
    fill("a", "b", "c", "d")
    LocalHost().engine_folder("a", make=False)
    assert cached() == {"a", "b", "c", "d"}
    LocalHost().engine_folder("new", make=True)
    assert cached() == {"a", "d", "new"}


def test_an_engine_stays_while_another_process_uses_it_and_no_longer(monkeypatch):
    monkeypatch.setenv(ENGINE_CACHE_VARIABLE, "1")
    fill("a", "b", "c")
    script = (
        "import sys; from gpux_tui.workers.hosts import LOCAL\n"
        "LOCAL.engine_folder('a', make=False); print(flush=True); sys.stdin.read()"
    )
    host = LocalHost()
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        user.stdout.readline()
        host.engine_folder("b", make=True)
        assert cached() == {"a", "b"}
    host.engine_folder("new", make=True)
    assert cached() == {"b", "new"}


def test_looking_for_an_engine_that_is_not_there_writes_nothing():
    assert LocalHost().engine_folder("absent", make=False) is None
    assert not cache_path("engines").exists()
    assert not cache_path("leases").exists()


def test_a_bound_that_is_no_size_is_named(monkeypatch):
    monkeypatch.setenv(ENGINE_CACHE_VARIABLE, "lots")
    with pytest.raises(GpuxError, match=f'{ENGINE_CACHE_VARIABLE} cannot be "lots"'):
        LocalHost().engine_folder("new", make=True)
