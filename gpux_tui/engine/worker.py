"""The worker's main loop: requests in, replies out, until the parent goes."""

import contextlib
import itertools
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter_ns
from typing import IO, Any

import numpy as np

from . import wire
from .backends import Backend, backend_module
from .backends.programs import explained
from .cache import Cache
from .fair_lock import FairLock
from .generation import Generation
from .scoring import score
from .spec import ONNX_RUNTIME, Decoder, SessionSpec
from .workload import RepeatedRuns, SliceTimer, Workload

_REQUESTS_AT_ONCE = 300  # more than a target can have streams; threads start only when needed
# Tokens go back in parts, since waking the parent takes a core from the model.
_PART_NS = 30_000_000
_END = -1
_WORKLOADS: dict[str, Callable[..., Workload]] = {
    kind.__name__: kind for kind in (RepeatedRuns, Generation)
}


def _stop_preempting() -> None:
    """On Linux, a thread that wakes then waits for a core. Later threads inherit that."""
    if sys.platform == "linux":
        for thread in threading.enumerate():
            with contextlib.suppress(OSError):
                os.sched_setscheduler(thread.native_id or 0, os.SCHED_BATCH, os.sched_param(0))


class Operations:
    """Each public method is a request that the parent can make. An iterator answers in parts."""

    def __init__(self) -> None:
        self.sessions: dict[int, Backend] = {}
        self._staged: dict[int, SliceTimer] = {}
        self._numbers = itertools.count()
        self._caches: dict[tuple[int, int], Cache] = {}  # by session and slot
        self._turns: dict[int, FairLock] = defaultdict(FairLock)

    def describe(self, plugins: list[str]) -> dict[str, Any]:
        return dict(backend_module(ONNX_RUNTIME).describe(plugins))

    def probe_model(self, backend: str, weight: np.ndarray) -> np.ndarray:
        """The bytes of a test model, for a runtime whose files only it can write."""
        with explained("It cannot make a test model"):
            return np.frombuffer(backend_module(backend).probe_model(weight), np.uint8)

    def load(self, spec: dict[str, Any]) -> dict[str, Any]:
        number, wanted = next(self._numbers), SessionSpec(**spec)
        if wanted.shares_cores:
            _stop_preempting()
        session = self.sessions[number] = backend_module(wanted.backend).load(wanted)
        if wanted.decoder:
            session.decoder = Decoder(**spec["decoder"])  # which came as a dict
        return {
            "session": number,
            "pid": os.getpid(),  # on Windows, the process that was started is only a launcher
            "load_ms": session.load_ms,
            "device": session.device,
            "output_shapes": session.output_shapes,
        }

    def placement(self, session: int) -> list[list[Any]] | None:
        return self.sessions[session].placement

    def run(self, session: int, feeds: dict[str, Any], timeout: float | None) -> dict[str, Any]:
        chosen = self.sessions[session].for_inputs(feeds)
        started = time.perf_counter()
        outputs = chosen.run(feeds, timeout)
        return {"outputs": outputs, "ms": (time.perf_counter() - started) * 1000}

    def stage(self, session: int, kind: str, **attributes: Any) -> None:
        workload = _WORKLOADS[kind](**attributes)
        self._staged[session] = workload.stage(self.sessions[session])

    def time(self, session: int, **bounds: Any) -> dict[str, Any]:
        return self._staged[session](**bounds)

    def generate(self, session: int, slot: int, **settings: Any) -> Iterator[dict[str, Any]]:
        """Each part has the new tokens, the nanoseconds until each, and how many were reused.

        The cache stays in its `slot` for a later request, until that is forgotten. 0 keeps none.
        """
        cache = self._caches.pop((session, slot), None) or self.sessions[session].open_cache()
        generation, turns, began = Generation(**settings), self._turns[session], perf_counter_ns()
        steps, reused = generation.steps(cache), cache.shared_with(generation.prompt)
        token: int | None = None
        while token != _END:
            found, due = [], 0 if token is None else perf_counter_ns() + _PART_NS
            while True:
                with turns:
                    token = next(steps, _END)
                now = perf_counter_ns()
                found += [] if token in (None, _END) else [[token, now - began]]
                if token == _END or now > due:
                    break
            try:
                yield {"tokens": found, "reused": reused}
            except GeneratorExit:  # it was cancelled
                break
        if slot:
            self._caches[session, slot] = cache

    def forget(self, session: int, slot: int) -> None:
        self._caches.pop((session, slot), None)

    def score(self, session: int, tokens: list[int], picks: Any) -> dict[str, Any]:
        return score(self.sessions[session].open_cache(), tokens, picks)

    def end_profiling(self, session: int) -> str:
        return self.sessions[session].end_profiling()


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    operations = Operations()
    writing = threading.Lock()
    wanted: set[int] = set()  # the requests that are neither answered nor cancelled

    def send(reply: dict[str, Any]) -> None:
        with writing:
            wire.send(replies, reply)

    def answer(request: dict[str, Any]) -> None:
        try:
            result = getattr(operations, request["operation"])(**request["arguments"])
            if isinstance(result, Iterator):
                for part in result:
                    send({"id": request["id"], "part": part})
                    if request["id"] not in wanted:
                        break
                result = None
            send({"id": request["id"], "result": result})  # a result with no wire form raises
        except Exception as error:
            sys.stdout.flush()
            print(f"\n{wire.LOG_MARK}", file=sys.stderr, flush=True)
            send({"id": request["id"], "error": str(error), "kind": type(error).__name__})
        wanted.discard(request["id"])

    replies.write(b"\n" + wire.GREETING)
    replies.flush()
    pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
    try:
        while True:
            if "operation" in (request := wire.receive(requests)):
                wanted.add(request["id"])
                pool.submit(answer, request)
            else:
                wanted.discard(request["id"])
            del request  # its tensors may be large
    except EOFError:
        os._exit(0)  # a normal exit would wait for a run that may never end
