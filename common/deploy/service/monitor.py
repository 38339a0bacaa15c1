"""The service's health and its Prometheus metrics, over HTTP."""

import json
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import prometheus_client as prometheus

from common.deploy.status import FAILED, SEGMENTED, UNSUITABLE
from common.errors import DgsegError

_STUCK_SECONDS = 1800


class Monitor:
    """The service's loop tells it what happens, and other threads read that."""

    def __init__(self) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self._studies = prometheus.Counter("dgseg_studies", "Studies done", ["outcome"], registry=registry)
        self._results = prometheus.Counter("dgseg_results", "Inputs done", ["bundle", "status"], registry=registry)
        self._seconds = prometheus.Histogram(
            "dgseg_study_seconds",
            "From the start of work on a study until its results are in Orthanc",
            buckets=(0.5, 1, 2, 5, 10, 30, 60, 300),
            registry=registry,
        )
        self._waiting = prometheus.Gauge("dgseg_waiting_studies", "Studies not finished", registry=registry)
        self._place = prometheus.Gauge("dgseg_last_change", "The last change read of Orthanc's log", registry=registry)
        failing = prometheus.Gauge("dgseg_retried_studies", "Studies to be tried again", registry=registry)
        failing.set_function(lambda: self._retried)
        healthy = prometheus.Gauge("dgseg_healthy", "1 if /health finds no problem", registry=registry)
        healthy.set_function(lambda: not self.problems())
        self._problem, self._retried, self._updated = "The service is starting.", 0, time.monotonic()

    def count(self, statuses: Sequence[tuple[str, str]], seconds: float) -> None:
        """Note a finished study, with the bundle and the status of each of its inputs."""
        for bundle, status in statuses:
            self._results.labels(bundle, status).inc()
        has_failed = any(status == FAILED for _, status in statuses)
        self._studies.labels(FAILED if has_failed else SEGMENTED if statuses else UNSUITABLE).inc()
        self._seconds.observe(seconds)

    def update(self, *, place: int, waiting: int, retried: int, problem: str) -> None:
        """``problem`` is what keeps the service from following the change log, if anything does."""
        self._waiting.set(waiting)
        self._problem, self._retried, self._updated = problem, retried, time.monotonic()
        self._place.set(place)

    def problems(self) -> list[str]:
        found = [self._problem] if self._problem else []
        if self._retried:
            found.append(f"Studies that wait to be stored or sent again: {self._retried}. The log says why.")
        if time.monotonic() - self._updated > _STUCK_SECONDS:
            found.append(f"The service has been at one step for over {_STUCK_SECONDS // 60} minutes.")
        return found


@contextmanager
def published(monitor: Monitor, address: tuple[str, int]) -> Iterator[str]:
    """Answer ``/health`` and ``/metrics`` meanwhile, and yield the URL."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                content = prometheus.generate_latest(monitor.registry)
                self._answer(HTTPStatus.OK, prometheus.CONTENT_TYPE_PLAIN_0_0_4, content)
            elif path == "/health":
                problems = monitor.problems()
                content = json.dumps({"healthy": not problems, "problems": problems}).encode() + b"\n"
                self._answer(HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK, "application/json", content)
            else:
                self._answer(HTTPStatus.NOT_FOUND, "text/plain", b"Ask for /health or /metrics.\n")

        def log_message(self, *_: Any) -> None:
            """Requests are not logged."""

        def _answer(self, status: HTTPStatus, kind: str, content: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(content)

    try:
        server = ThreadingHTTPServer(address, Handler)
    except OSError as error:
        raise DgsegError(
            f"Health and metrics cannot be served at {address[0]}:{address[1]} ({error.strerror}). Stop any other "
            "dgseg serve, or give monitor another address."
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{address[0]}:{server.server_port}"
        finally:
            server.shutdown()
