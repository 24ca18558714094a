from dataclasses import replace

import pytest

from gpux_tui.providers.targets import parse_target
from gpux_tui.tune import schedule, screener, search
from gpux_tui.tune.search_space import SearchSpace


@pytest.fixture(autouse=True)
def brief_search(monkeypatch):
    monkeypatch.setattr(screener, "_MAX_SECONDS", 0.05)
    monkeypatch.setattr(search, "_MAX_FINALISTS", 1)
    monkeypatch.setattr(schedule, "_SPARE_SHARE", 0)

    def on_one_core(model, options, cpu, *others):
        return SearchSpace(model, options, replace(cpu, usable_cores=1), *others)

    monkeypatch.setattr(search, "SearchSpace", on_one_core)


@pytest.fixture
def only(monkeypatch):
    """Have a search try these forms and no others."""

    def choose(*targets):
        monkeypatch.setattr(SearchSpace, "stages", lambda *_: [map(parse_target, targets)])

    return choose
