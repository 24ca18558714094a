"""A worker process: the operations that it offers, and the loop that answers requests."""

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
from .encoder_decoder import EncoderDecoder
from .fair_lock import FairLock
from .filled_runs import FilledRuns
from .generation import Generation
from .scoring import score
from .spec import ONNX_RUNTIME, SessionSpec
from .workload import RepeatedRuns, SliceTimer, Workload

# This is more than a target can have streams. Threads start only when they are needed.
_MAX_CONCURRENT_REQUESTS = 300
# Tokens are gathered for this long, since waking the parent takes a core from the model.
_TOKEN_BATCH_NS = 30_000_000
_END = -1  # This stands for a token when a generation has ended.
_WORKLOADS: dict[str, Callable[..., Workload]] = {
    kind.__name__: kind for kind in (RepeatedRuns, Generation, FilledRuns)
}


def _stop_preempting() -> None:
    """On Linux, make a thread that wakes wait for a free core. Later threads inherit this."""
    if sys.platform == "linux":
        for thread in threading.enumerate():
            with contextlib.suppress(OSError):
                os.sched_setscheduler(thread.native_id or 0, os.SCHED_BATCH, os.sched_param(0))


def _load_backend(spec: SessionSpec) -> Backend:
    backend: Backend = backend_module(spec.backend).load(spec)
    if spec.decoder:
        backend.decoder = spec.decoder
    if spec.decoder_part and spec.whisper:
        return EncoderDecoder(backend, _load_backend(spec.decoder_part), spec.whisper)
    return backend


def _token_batches(steps: Iterator[int | None], lock: FairLock) -> Iterator[list[list[int]]]:
    """Yield the new tokens in batches, each token with the nanoseconds until it came.

    Up to the first token, there is a batch after every step, even if it is empty. The lock is
    held for one step at a time, so that generations on one session take turns.
    """
    started_ns = perf_counter_ns()
    due_ns = 0
    batch: list[list[int]] = []
    while True:
        with lock:
            token = next(steps, _END)
        now_ns = perf_counter_ns()
        if token == _END:
            yield batch
            return
        if token is not None:
            batch.append([token, now_ns - started_ns])
        if now_ns > due_ns:
            yield batch
            batch = []
            if token is not None:
                due_ns = perf_counter_ns() + _TOKEN_BATCH_NS


class Operations:
    """Each public method is a request that the parent can make. An iterator answers in parts."""

    def __init__(self) -> None:
        self.sessions: dict[int, Backend] = {}
        self._session_numbers = itertools.count()
        self._timers: dict[int, SliceTimer] = {}
        self._caches: dict[tuple[int, int], Cache] = {}  # A key is a session and a slot.
        self._step_locks: dict[int, FairLock] = defaultdict(FairLock)

    def describe(self, plugins: list[str]) -> dict[str, Any]:
        return dict(backend_module(ONNX_RUNTIME).describe(plugins))

    def probe_model(self, backend: str, weight: np.ndarray) -> np.ndarray:
        """Return the bytes of a test model, for a runtime whose files only it can write."""
        with explained("It cannot make a test model"):
            return np.frombuffer(backend_module(backend).probe_model(weight), np.uint8)

    def load(self, spec: dict[str, Any]) -> dict[str, Any]:
        session_spec = SessionSpec.from_dict(spec)
        if session_spec.shares_cores:
            _stop_preempting()
        number = next(self._session_numbers)
        session = _load_backend(session_spec)
        self.sessions[number] = session
        return {
            "session": number,
            "pid": os.getpid(),  # On Windows, the process that was started is only a launcher.
            "load_ms": session.load_ms,
            "device": session.device,
            "output_shapes": session.output_shapes,
        }

    def placement(self, session: int) -> list[list[Any]] | None:
        return self.sessions[session].placement

    def run(self, session: int, feeds: dict[str, Any], timeout: float | None) -> dict[str, Any]:
        backend = self.sessions[session].for_inputs(feeds)
        started = time.perf_counter()
        outputs = backend.run(feeds, timeout)
        return {"outputs": outputs, "ms": (time.perf_counter() - started) * 1000}

    def take_part_times(self, session: int) -> dict[str, int]:
        return self.sessions[session].take_part_times()

    def decoder_inputs(self, session: int, feeds: dict[str, Any], one_step: bool) -> dict[str, Any]:
        backend = self.sessions[session]
        assert isinstance(backend, EncoderDecoder)
        return backend.decoder_inputs(feeds, one_step)

    def stage(self, session: int, kind: str, **attributes: Any) -> None:
        workload = _WORKLOADS[kind](**attributes)
        self._timers[session] = workload.stage(self.sessions[session])

    def time(self, session: int, **bounds: Any) -> dict[str, Any]:
        return self._timers[session](**bounds)

    def time_in_turn(self, sessions: list[int], rounds: int) -> list[list[int]]:
        """Time one run of each session's workload in every round."""
        timers = [self._timers[session] for session in sessions]
        samples_ns = []
        for _ in range(rounds):
            slices = [timer(seconds=0, min_runs=1, max_runs=1) for timer in timers]
            samples_ns.append([int(timed["samples_ns"][0]) for timed in slices])
        return samples_ns

    def idle_cores(self, seconds: float) -> float:
        """Wait, and return how many cores the process kept busy meanwhile."""
        started = time.perf_counter()
        cpu_started = time.process_time()
        time.sleep(seconds)
        return (time.process_time() - cpu_started) / (time.perf_counter() - started)

    def generate(self, session: int, slot: int, **settings: Any) -> Iterator[dict[str, Any]]:
        """Yield batches of new tokens, with the number of the prompt's that were in the cache.

        The cache stays in its slot for a later request, until it is forgotten. Slot 0 keeps none.
        """
        cache = self._caches.pop((session, slot), None) or self.sessions[session].open_cache()
        generation = Generation(**settings)
        reused = cache.shared_with(generation.prompt)
        for tokens in _token_batches(generation.steps(cache), self._step_locks[session]):
            try:
                yield {"tokens": tokens, "reused": reused}
            except GeneratorExit:  # The request was cancelled, but its cache is still good.
                break
        if slot:
            self._caches[session, slot] = cache

    def forget(self, session: int, slot: int) -> None:
        self._caches.pop((session, slot), None)

    def score(self, session: int, tokens: list[int], picks: Any) -> dict[str, Any]:
        return score(self.sessions[session].open_cache(), tokens, picks)

    def end_profiling(self, session: int) -> str:
        return self.sessions[session].end_profiling()


class _Responder:
    """Answers requests, from many threads at once."""

    def __init__(self, replies: IO[bytes]) -> None:
        self.pending_ids: set[int] = set()  # These requests are neither answered nor cancelled.
        self._operations = Operations()
        self._replies = replies
        self._write_lock = threading.Lock()

    def answer(self, request: dict[str, Any]) -> None:
        request_id = request["id"]
        try:
            operation = getattr(self._operations, request["operation"])
            result = operation(**request["arguments"])
            if isinstance(result, Iterator):
                self._send_parts(request_id, result)
                # Dropping an unfinished iterator closes it, which must happen before the reply.
                result = None
            self._send({"id": request_id, "result": result})  # This raises if it cannot be encoded.
        except Exception as error:
            sys.stdout.flush()
            print(f"\n{wire.LOG_MARK}", file=sys.stderr, flush=True)
            self._send({"id": request_id, "error": str(error), "kind": type(error).__name__})
        self.pending_ids.discard(request_id)

    def _send_parts(self, request_id: int, parts: Iterator[Any]) -> None:
        for part in parts:
            self._send({"id": request_id, "part": part})
            if request_id not in self.pending_ids:
                break

    def _send(self, reply: dict[str, Any]) -> None:
        with self._write_lock:
            wire.send(self._replies, reply)


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    """Answer requests until the parent closes their pipe, and then end the process."""
    responder = _Responder(replies)
    replies.write(b"\n" + wire.GREETING)
    replies.flush()
    pool = ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS)
    try:
        while True:
            request = wire.receive(requests)
            if "operation" in request:
                responder.pending_ids.add(request["id"])
                pool.submit(responder.answer, request)
            else:  # A message with only an id cancels that request.
                responder.pending_ids.discard(request["id"])
            del request  # Its tensors may be large.
    except EOFError:
        os._exit(0)  # A normal exit would wait for a run that may never end.
