"""What `/metrics` tells Prometheus."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from ucr.engine.scheduler import Engine
from ucr.serve.worker import Job

SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


class Metrics:
    def __init__(self, engine: Engine, unfinished: Callable[[], int]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.responses = Counter("ucr_responses", "HTTP responses", ["route", "code"], registry=registry)
        self.seconds = Histogram(
            "ucr_request_seconds", "To a response's last byte", ["route"], buckets=SECONDS, registry=registry
        )
        self._jobs = Counter("ucr_jobs", "Accepted requests, by their end", ["status"], registry=registry)
        self._pages = Counter("ucr_pages", "Pages of finished requests", registry=registry)
        self._tokens = Counter("ucr_completion_tokens", "Tokens of finished requests", registry=registry)

        def cache_bytes() -> int:
            # The engine's thread may drop a cache at any moment.
            caches = [getattr(generation, "cache", None) for generation in engine.running]
            return sum(cache.nbytes for cache in caches if cache)

        for name, meaning, read in (
            ("unfinished_requests", "Requests and jobs that count towards the queue's limit", unfinished),
            ("running_prompts", "Prompts in the batch", lambda: len(engine.running)),
            ("cache_bytes", "Memory of the KV caches", cache_bytes),
            ("cache_budget_bytes", "The most that they may take", lambda: engine.limits.memory),
        ):
            Gauge(f"ucr_{name}", meaning, registry=registry).set_function(read)

    def count(self, job: Job) -> None:
        self._jobs.labels(job.status).inc()
        if job.status == "done":
            self._pages.inc(job.result.pages)
            self._tokens.inc(job.result.completion_tokens)
