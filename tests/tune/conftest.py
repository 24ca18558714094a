from dataclasses import replace

import pytest

from gpux_tui.tune import candidates, final, screen, search


@pytest.fixture(autouse=True)
def brief_search(monkeypatch):
    monkeypatch.setattr(screen, "_MOST_SECONDS", 0.05)
    monkeypatch.setattr(search, "_FINALISTS", 1)
    monkeypatch.setattr(final, "_SPARE_SHARE", 0)

    def on_one_core(leader, traits, options, cpu):
        return candidates.setting_candidates(leader, traits, options, replace(cpu, usable_cores=1))

    monkeypatch.setattr(search, "setting_candidates", on_one_core)
