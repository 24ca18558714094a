import errno
import os
import sys
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import gpux

from gpux_tui.base import files, home, text
from gpux_tui.base.errors import Cancelled, GpuxError, RunError, explain
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import run_step
from gpux_tui.base.records import Record, read_record, to_json, write_record


@given(st.text(st.characters()))
def test_printable_text_has_nothing_that_a_terminal_obeys(anything):
    shown = text.printable(anything)
    assert not any(ord(c) < 0x20 or 0x7F <= ord(c) < 0xA0 for c in shown)
    assert len(shown.splitlines()) <= 1


@pytest.mark.parametrize(
    ("written", "size"), [("2GB", 2**31), ("2 gb", 2**31), ("1.5KiB", 1536), ("7", 7)]
)
def test_sizes(written, size):
    assert text.parse_size(written) == size


@pytest.mark.parametrize("written", ["", "0", "-1GB", "2e9", "GB", "9" * 400, "1,5GB"])
def test_what_is_no_size(written):
    with pytest.raises(ValueError, match="not a size"):
        text.parse_size(written)


def test_figures_for_people():
    assert [text.format_ms(ms) for ms in (0.0123, 0.9996, 1234, None)] == [
        *("12.3 µs", "1 ms", "1.23 s", "–")
    ]
    assert (text.format_size(1536), text.format_count(22_565_888)) == ("1.5 KB", "22.6M")
    assert [text.format_shape(shape) for shape in (None, (), (1, None, "n"))] == [
        *("rank unknown", "scalar", "[1, ?, n]")
    ]


@pytest.mark.parametrize(
    ("arguments", "written"),
    [
        ((1, "row"), "1 row"),
        ((0, "row"), "0 rows"),
        ((1_200_000, "class"), "1,200,000 classes"),
        ((2, "batch"), "2 batches"),
        ((2, "entry"), "2 entries"),
        ((2, "key"), "2 keys"),
        ((2, "axis", "axes"), "2 axes"),
        ((1.0, "point"), "1 point"),
        ((100 * 0.07, "point"), "7 points"),
        ((0.5, "point"), "0.5 points"),
    ],
)
def test_plurals(arguments, written):
    assert text.plural(*arguments) == written


def test_a_full_disk_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "kept"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(GpuxError, match="No space left"):
        files.write_atomically(path, b"new")
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("kept", b"old")]


def test_the_first_of_two_builders_wins(tmp_path):
    with files.building(tmp_path / "made") as slow:
        (slow / "by").write_text("slow")
        with files.building(tmp_path / "made") as quick:
            (quick / "by").write_text("quick")
    assert (tmp_path / "made/by").read_text() == "quick"


def test_a_digest_follows_a_rewrite_within_one_timestamp(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"abc")
    assert files.digest(path).startswith("ba7816bf")
    path.write_bytes(b"abd")
    assert not files.digest(path).startswith("ba7816bf")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "damaged"),
        ('{"format_version": 0.5}', 'damaged: "format_version"'),
        ("[]", "another kind"),
        ("{}", "another kind"),
        ('{"format_version": 2}', "newer"),
    ],
)
def test_a_bad_record_is_refused_and_left_alone(content, message):
    path = Path("record.json")
    write_record(path, Record())
    assert read_record(path, Record) == Record()
    path.write_text(content)
    with pytest.raises(GpuxError, match=message):
        read_record(path, Record)
    assert path.read_text() == content


def test_json_is_strict():
    assert to_json({1: [float("nan"), Path("a")]}, indent=False) == b'{"1":[null,"a"]}'


def test_state_goes_to_the_platforms_folders_without_a_home(monkeypatch):
    monkeypatch.delenv("GPUX_HOME")
    assert "gpux-tui" in home.data_path().parts
    assert home.cache_path() != home.data_path()


def test_errors_are_explained():
    assert explain(PermissionError(13, "Permission denied", "f")).startswith("Permission denied: f")
    assert explain(KeyError("k")) == "Unexpected KeyError: 'k'."


def test_only_the_command_line_mentions_verbose(monkeypatch):
    def fail(*_):
        raise KeyError("k")

    monkeypatch.setattr("gpux_tui.project.location.locate", fail)
    expected = "error: Unexpected KeyError: 'k'. Use --verbose to see the traceback.\n"
    assert gpux("validate").err == expected


def test_a_part_ends_with_its_time_or_with_its_job():
    job = Job()
    with job.part(0.001) as part:
        assert part.stop_event.wait(30)
    assert not job.cancelled
    with job.part(None) as part:
        job.cancel()
        assert part.cancelled


def test_a_failed_step_gives_its_last_error():
    script = "print('error: early'); print('error: no such\\n  wheel.'); exit(3)"
    with pytest.raises(RunError, match=r"^Installing failed: no such wheel\. Retry$") as failure:
        run_step("Installing", [sys.executable, "-c", script], Job(), remedy="Retry")
    assert "early" in failure.value.log


def test_a_step_is_cancelled_while_it_is_silent():
    def cancel_once_started(line, _fraction):
        if line.endswith("started"):
            threading.Thread(target=job.cancel).start()

    job = Job(cancel_once_started)
    script = "import time; print('started', flush=True); time.sleep(999)"
    with pytest.raises(Cancelled):
        run_step("Waiting", [sys.executable, "-c", script], job)
