"""The second exporter is tried only where it can help, and the better export is kept."""

from pathlib import Path

import pytest

from gpux_tui.base.errors import RunError
from gpux_tui.base.jobs import Job
from gpux_tui.importers.attempts import export_with_fallback
from gpux_tui.importers.conversion import Check, ConvertRequest
from gpux_tui.importers.export_process import ExportProcess


def export(outcomes, monkeypatch, first_fallback_reason=None):
    """Each outcome is the status of one attempt's check, or "error" if its exporter fails."""
    remaining = list(outcomes)
    warnings = []

    def run(process, fields, _job):
        if remaining[0] == "error":
            raise RunError(f"It ended with an {remaining.pop(0)}.")
        process.model.touch()
        reason = fields["fallback_reason"] or first_fallback_reason
        return {"framework": "torch", "inputs": {}, "cases": [{}], "fallback_reason": reason}

    def check_model(*_):
        return [Check(dims={"sequence": 9}, status=remaining.pop(0))]

    monkeypatch.setattr(ExportProcess, "run", run)
    request = ConvertRequest(Path("source"), Path("project"))
    job = Job(on_warning=warnings.append)
    attempt = export_with_fallback(request, Path("python"), Path(), {}, check_model, job)
    assert not remaining
    return attempt, warnings


@pytest.mark.parametrize(
    ("outcomes", "kept"),
    [(["match"], "first"), (["failed", "match"], "second"), (["differ", "differ"], "first")],
)
def test_the_first_export_that_passes_is_kept(outcomes, kept, monkeypatch):
    attempt, warnings = export(outcomes, monkeypatch)
    assert attempt.folder.name == kept
    assert not warnings


def test_the_second_export_knows_why_it_was_made(monkeypatch):
    attempt, _ = export(["differ", "match"], monkeypatch)
    assert attempt.fallback_reason == "its model differs from transformers at sequence=9"


def test_an_exporter_that_was_used_already_is_not_tried_again(monkeypatch):
    attempt, _ = export(["differ"], monkeypatch, first_fallback_reason="it is not installed")
    assert attempt.conversion.failed_check


def test_a_failure_of_the_second_exporter_is_reported_beside_the_first_export(monkeypatch):
    attempt, warnings = export(["differ", "error"], monkeypatch)
    assert attempt.folder.name == "first"
    assert "It ended with an error." in warnings[0]
