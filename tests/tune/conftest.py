import pytest

from gpux_tui.tune import candidates, final, screen, search


@pytest.fixture(autouse=True)
def brief_search(monkeypatch):
    monkeypatch.setattr(screen, "_MOST_SECONDS", 0.05)
    monkeypatch.setattr(search, "_FINALISTS", 1)
    monkeypatch.setattr(final, "_SPARE_SHARE", 0)
    monkeypatch.setattr(candidates, "usable_cores", lambda: 1)
