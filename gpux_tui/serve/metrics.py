"""What the server counts: for Prometheus, and the recent past for the Serve pane."""

import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

import prometheus_client as prometheus
from prometheus_client.exposition import choose_encoder

from gpux_tui.base.percentiles import percentile

_WINDOW_SECONDS = 2.0


class Metrics:
    def __init__(self, queue_depth: Callable[[], int]) -> None:
        registry = self._registry = prometheus.CollectorRegistry()
        self._requests = prometheus.Counter(
            "gpux_requests", "Predictions, by HTTP status.", ["status"], registry=registry
        )
        buckets = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
        self._seconds = prometheus.Histogram(
            "gpux_request_seconds",
            "Time to answer a prediction.",
            buckets=buckets,
            registry=registry,
        )
        self._rows = prometheus.Histogram(
            "gpux_batch_rows",
            "Rows in one run.",
            buckets=[2**n for n in range(9)],
            registry=registry,
        )
        self._tokens = prometheus.Counter(
            "gpux_generated_tokens",
            "Tokens that a language model has generated.",
            registry=registry,
        )
        depth = prometheus.Gauge(
            "gpux_queue_depth", "Predictions that are waiting for a session.", registry=registry
        )
        depth.set_function(queue_depth)
        self._queue_depth = queue_depth
        self._statuses: Counter[int] = Counter()
        self._batch_sizes: Counter[int] = Counter()
        self._recent: deque[tuple[float, float]] = deque(maxlen=50_000)
        self._recent_tokens: deque[float] = deque(maxlen=20_000)

    def count_request(self, status: int, seconds: float) -> None:
        self._requests.labels(status).inc()
        self._seconds.observe(seconds)
        self._statuses[status] += 1
        now = time.monotonic()
        self._recent.append((now, seconds))
        while self._recent[0][0] < now - _WINDOW_SECONDS:
            self._recent.popleft()

    def count_token(self) -> None:
        self._tokens.inc()
        self._recent_tokens.append(time.monotonic())

    def count_batch(self, rows: int) -> None:
        self._rows.observe(rows)
        self._batch_sizes[min(rows, 1024)] += 1

    def as_text(self, accepted: str) -> tuple[bytes, str]:
        """The text in the format that an Accept header asks for, and its content type."""
        encode, content_type = choose_encoder(accepted)
        return encode(self._registry), content_type

    def as_json(self) -> dict[str, Any]:
        since = time.monotonic() - _WINDOW_SECONDS
        recent = [1000 * seconds for at, seconds in self._recent if at > since]
        return {
            "requests": self._statuses.total(),
            "statuses": dict(self._statuses),
            "requests_per_s": len(recent) / _WINDOW_SECONDS,
            "tokens_per_s": sum(at > since for at in self._recent_tokens) / _WINDOW_SECONDS,
            "p50_ms": percentile(recent, 50),
            "p99_ms": percentile(recent, 99),
            "queue_depth": self._queue_depth(),
            "batch_sizes": dict(sorted(self._batch_sizes.items())),
        }
