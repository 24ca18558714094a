"""The file that a user sends us: their hardware and versions, and the outcome of each check."""

import getpass
import re
import socket
from collections import Counter
from datetime import date
from pathlib import Path

import pytest

from gpux_tui.base.files import write_atomically
from gpux_tui.base.records import to_json
from gpux_tui.base.version import VERSION
from gpux_tui.engine.machine.hardware import read_hardware

MAX_REASON_LENGTH = 2000
# The folders of an absolute path, on any system. A file's own name says enough.
FOLDERS = re.compile(r"""(?<![\w/.])(?:[A-Za-z]:|~)?[\\/]+(?:[^\s\\/'"]+[\\/]+)+""")


def private_names():
    host = socket.gethostname()
    return {getpass.getuser(), Path.home().name, host, host.partition(".")[0]} - {""}


def anonymous(text):
    """Return the text without folders, and without the names of the user and the machine."""
    home_parts = re.split(r"[\\/]+", str(Path.home()))
    if home_parts[-1]:  # first, since the home folder may have spaces in its name
        home = r"[\\/]+".join(map(re.escape, home_parts))
        text = re.sub(home, "/~", text, flags=re.IGNORECASE)
    text = FOLDERS.sub("…/", text)
    for name in sorted(private_names(), key=len, reverse=True):
        word = rf"(?<![^\W_]){re.escape(name)}(?![^\W_])"
        text = re.sub(word, "(private)", text, flags=re.IGNORECASE)
    return text


def hardware_facts():
    hardware = read_hardware()
    fields = ("name", "vendor", "driver", "memory_bytes", "capability")
    return {
        "system": anonymous(hardware.system),
        "cpu": vars(hardware.cpu),
        "memory_bytes": hardware.memory_bytes,
        "gpus": [{name: getattr(gpu, name) for name in fields} for gpu in hardware.gpus],
    }


def environment_facts(report):
    return {
        "name": anonymous(report.env),
        "python": report.installation.python,
        "packages": report.installation.packages,
        "providers": [
            {"name": state.name, "status": state.status, "reason": anonymous(state.reason)}
            for state in report.states
        ],
    }


class ConformanceReport:
    """A pytest plugin. It saves after each check, since a GPU driver can take the machine down."""

    def __init__(self, path, machine):
        self.path = path
        self.checks = {}
        self.content = {
            "format_version": 1,
            "gpux_tui": VERSION,
            "date": str(date.today()),
            "finished": False,
            "hardware": hardware_facts(),
            "environments": [environment_facts(report) for report in machine.reports],
        }
        self.save()

    def save(self):
        checks = list(self.checks.values())
        totals = Counter(check["outcome"] for check in checks)
        write_atomically(self.path, to_json(self.content | {"totals": totals, "checks": checks}))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item, call):
        report = yield
        if call.when == "call" or not report.passed:
            self.checks[item.nodeid] = self.describe(item, call, report)
            self.save()
        return report

    def describe(self, item, call, report):
        parameters = dict(item.callspec.params)
        target = parameters.pop("target")
        reason = None
        if call.excinfo:
            error = call.excinfo.value
            reason = anonymous(str(error) or type(error).__name__)[:MAX_REASON_LENGTH]
        return {
            "target": anonymous(str(target)),
            "check": item.originalname.removeprefix("test_"),
            "case": " ".join(map(str, parameters.values())) or None,
            "outcome": report.outcome,
            "reason": reason,
            "seen": dict(item.user_properties),
        }

    def pytest_sessionfinish(self, exitstatus):
        self.content["finished"] = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        self.save()

    def pytest_terminal_summary(self, terminalreporter):
        terminalreporter.write_line(f"The report is in {self.path}")
