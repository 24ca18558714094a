"""One step of a load test: requests at one rate, and what became of them."""

import contextlib
import random
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from pydantic import BaseModel

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.base.percentiles import percentile
from gpux_tui.base.processes import Child, child_variables, own_module
from gpux_tui.base.text import printable
from gpux_tui.engine import wire
from gpux_tui.serve.address import Address, token_header
from gpux_tui.serve.calls import Call
from gpux_tui.serve.load.generator import BROKEN, MOST_CONNECTIONS, UNANSWERED

_KEEPS_UP = 0.95  # of the rate
_BUSY = 0.85  # of a core
_LATE_MS = 10.0  # less is the system's usual jitter
_FAILURES = {UNANSWERED: "timeout", BROKEN: "connection"}


class LoadStep(BaseModel):
    """Latencies count from when a request was due, whenever it was sent."""

    rate: float
    achieved: float  # successful answers a second
    p50_ms: float | None
    p99_ms: float | None  # None under 100 requests
    max_ms: float | None
    errors: int
    errors_by_status: dict[str, int] = {}
    first_error: str | None = None
    requests: int
    seconds: float
    generator_limit: str | None = None  # why the generator, not the server, held it back
    holds: bool = False

    @property
    def tail_ms(self) -> float | None:
        """The slowest request stands in for a p99 of too few."""
        return self.max_ms if self.p99_ms is None else self.p99_ms

    @property
    def keeps_up(self) -> bool:
        return self.achieved >= _KEEPS_UP * self.rate

    def is_within(self, p99_ms: float | None) -> bool:
        is_quick = p99_ms is None or (self.tail_ms or 0) <= p99_ms
        return is_quick and self.keeps_up and not self.errors


def arrivals(rate: float, seconds: float, seed: int) -> np.ndarray:
    """A Poisson process, given its count. A free count would move a short step's rate by 10%."""
    count = max(round(rate * seconds), 1)
    return np.sort(np.random.default_rng(seed).uniform(0, count / rate, count))


def _generator_limit(due: np.ndarray, outcome: dict[str, Any], tail_ms: float) -> str | None:
    def tail(seconds: np.ndarray) -> float:
        return 1000 * float(np.percentile(np.nan_to_num(seconds, nan=outcome["ended"]), 99))

    if outcome["busy"] > _BUSY and len(due) > MOST_CONNECTIONS:
        return "it used a whole core"
    if tail(outcome["woke"] - due) > max(tail_ms / 2, _LATE_MS):
        return "it did not get enough CPU time to send on schedule"
    own = (outcome["done"] - outcome["sent"])[~np.isnan(outcome["done"])]
    # A server that is behind takes longer over each request. This one did not.
    is_steady = own.size and tail(own) < 2000 * np.percentile(own, 5)
    if is_steady and tail(outcome["sent"] - outcome["woke"]) > _LATE_MS:
        return f"all of its {MOST_CONNECTIONS} connections were in use"
    return None


def summarise(
    rate: float, due: np.ndarray, outcome: dict[str, Any], p99_ms: float | None
) -> LoadStep:
    """A request with no answer counts with the time that it was waited for."""
    status, done = outcome["status"], outcome["done"]
    seconds = len(due) / rate if len(status) == len(due) else due[len(status) - 1]
    due, is_good = due[: len(status)], (status >= 200) & (status < 300)
    waits = 1000 * (np.nan_to_num(done, nan=outcome["ended"]) - due)
    timed = waits[is_good | (status == UNANSWERED)]
    # The last answers come later than the last arrivals even from a server that keeps up.
    answering = done[is_good].max() - waits[is_good].min() / 1000 if is_good.any() else 0
    failures = Counter(_FAILURES.get(each, str(each)) for each in status[~is_good].tolist())
    step = LoadStep(
        rate=rate,
        achieved=is_good.sum() / max(seconds, answering),
        p50_ms=percentile(timed, 50),
        p99_ms=percentile(timed, 99),
        max_ms=timed.max() if timed.size else None,
        errors=failures.total(),
        errors_by_status=failures,
        first_error=printable(outcome["error"] or "no answer in time") if failures else None,
        requests=len(status),
        seconds=seconds,
    )
    step.holds = step.is_within(p99_ms)
    step.generator_limit = _generator_limit(due, outcome, step.tail_ms or 0)
    return step


def _written(call: Call, address: Address) -> np.ndarray:
    headers = {"host": address.authority, "content-type": call.content_type, **token_header()}
    lines = [f"POST {call.path}{address.query} HTTP/1.1", f"content-length: {len(call.body)}"]
    lines += (f"{name}: {value}" for name, value in headers.items())
    return np.frombuffer("\r\n".join([*lines, "", ""]).encode() + call.body, np.uint8)


class Generator(AbstractContextManager["Generator"]):
    """The parent's side. The calls are shuffled, since data is often sorted by length or class."""

    def __init__(self, address: Address, calls: Sequence[Call], job: Job) -> None:
        requests = [_written(call, address) for call in calls]
        random.Random(0).shuffle(requests)
        where = {"host": address.host, "port": address.port, "is_secure": address.is_secure}
        self._job, self._unsent = job, [where | {"requests": requests}]
        command = own_module("gpux_tui.serve.load.generator")
        self._child = Child(command, child_variables() | {"PYTHONWARNINGS": "ignore"})

    def __exit__(self, *_: object) -> None:
        self._child.kill()
        for stream in filter(None, (self._child.stdout, self._child.process.stderr)):
            stream.close()

    def send(
        self, due: np.ndarray, patience: float, limit: float | None = None, most_missed: int = 0
    ) -> dict[str, Any]:
        """With a `limit` in seconds, arrivals stop once over `most_missed` have missed it."""
        child = self._child
        with self._job.stopping(child.kill), contextlib.suppress(OSError, EOFError, ValueError):
            if self._unsent:
                wire.send(child.stdin, self._unsent.pop())
                _ = wire.GREETING in child.stdout
            asked = {"due": due, "patience": patience, "limit": limit, "most_missed": most_missed}
            wire.send(child.stdin, asked)
            return dict(wire.receive(child.stdout))
        self._job.check()
        raise GpuxError("The load generator stopped.", "Try less data, or a lower rate.")
