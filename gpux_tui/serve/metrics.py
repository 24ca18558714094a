"""The server's metrics: totals for Prometheus, and recent rates for the Serve pane."""

import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

import prometheus_client as prometheus
from prometheus_client.exposition import choose_encoder

from gpux_tui.base.percentiles import percentile

_WINDOW_SECONDS = 2.0  # Rates and percentiles cover this much of the past.
_MAX_RECENT_REQUESTS = 50_000
_MAX_RECENT_TOKENS = 20_000
_MAX_COUNTED_BATCH = 1024  # Larger batches count as this size, which keeps the table small.
_SECONDS_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_ROWS_BUCKETS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class Metrics:
    def __init__(self, queue_depth: Callable[[], int]) -> None:
        registry = prometheus.CollectorRegistry()
        self._registry = registry
        self._requests = prometheus.Counter(
            "gpux_requests", "Predictions, by HTTP status.", ["status"], registry=registry
        )
        self._seconds = prometheus.Histogram(
            "gpux_request_seconds",
            "Time to answer a prediction.",
            buckets=_SECONDS_BUCKETS,
            registry=registry,
        )
        self._rows = prometheus.Histogram(
            "gpux_batch_rows",
            "Rows in one run.",
            buckets=_ROWS_BUCKETS,
            registry=registry,
        )
        self._tokens = prometheus.Counter(
            "gpux_generated_tokens",
            "Tokens that a language model has generated.",
            registry=registry,
        )
        self._audio = prometheus.Counter(
            "gpux_audio_seconds", "Seconds of audio that have been transcribed.", registry=registry
        )
        self._audio_seconds = 0.0
        depth = prometheus.Gauge(
            "gpux_queue_depth", "Predictions that are waiting for a session.", registry=registry
        )
        depth.set_function(queue_depth)
        self._queue_depth = queue_depth
        self._statuses: Counter[int] = Counter()
        self._batch_sizes: Counter[int] = Counter()
        # Each entry holds when a request ended, and how many seconds it took.
        self._recent_requests: deque[tuple[float, float]] = deque(maxlen=_MAX_RECENT_REQUESTS)
        self._recent_token_times: deque[float] = deque(maxlen=_MAX_RECENT_TOKENS)

    def count_request(self, status: int, seconds: float) -> None:
        self._requests.labels(status).inc()
        self._seconds.observe(seconds)
        self._statuses[status] += 1
        now = time.monotonic()
        self._recent_requests.append((now, seconds))
        while self._recent_requests[0][0] < now - _WINDOW_SECONDS:
            self._recent_requests.popleft()

    def count_token(self) -> None:
        self._tokens.inc()
        self._recent_token_times.append(time.monotonic())

    def count_audio(self, seconds: float) -> None:
        self._audio.inc(seconds)
        self._audio_seconds += seconds

    def count_batch(self, rows: int) -> None:
        self._rows.observe(rows)
        self._batch_sizes[min(rows, _MAX_COUNTED_BATCH)] += 1

    def as_text(self, accepted: str) -> tuple[bytes, str]:
        """Return the metrics in the format that an Accept header asks for, and its media type."""
        encode, content_type = choose_encoder(accepted)
        return encode(self._registry), content_type

    def as_json(self) -> dict[str, Any]:
        since = time.monotonic() - _WINDOW_SECONDS
        latencies_ms = [1000 * seconds for ended, seconds in self._recent_requests if ended > since]
        tokens = sum(1 for generated in self._recent_token_times if generated > since)
        return {
            "requests": self._statuses.total(),
            "statuses": dict(self._statuses),
            "requests_per_s": len(latencies_ms) / _WINDOW_SECONDS,
            "tokens_per_s": tokens / _WINDOW_SECONDS,
            "audio_seconds": self._audio_seconds,
            "p50_ms": percentile(latencies_ms, 50),
            "p99_ms": percentile(latencies_ms, 99),
            "queue_depth": self._queue_depth(),
            "batch_sizes": dict(sorted(self._batch_sizes.items())),
        }
