"""Starts the HTTP server on a second thread, and runs the job on this one."""

import gc
import logging
import os
import socket
import threading
import time
from pathlib import Path
from typing import Any

import uvicorn

from streamnb.config import HttpSettings, Settings
from streamnb.errors import ModelFileError, SettingsError, StreamNBError
from streamnb.models import registry
from streamnb.runner.compiling import warm_up
from streamnb.runner.job import make_job
from streamnb.runner.runner import Runner
from streamnb.runner.supervise import supervise

from .app import make_app
from .connections import limited_protocol, raise_the_limit
from .guard import Guard
from .monitor import STARTING, Monitor

log = logging.getLogger("streamnb")


def serve(settings: Settings, stopping: threading.Event) -> dict[str, Any] | None:
    """Work until `stopping` is set. Returns the summary, unless that happened in an outage."""
    monitor, learns = Monitor(), not settings.model.get("score_only")
    if not learns and (
        "load" not in settings.model or "save" in settings.model or settings.checkpoint.state
    ):
        raise SettingsError("--score-only needs --load, and takes neither --save nor --state")
    replica = None if learns else _Replica(Path(settings.model["load"]))
    listener = _listen(settings.http)
    app = Guard(make_app(monitor), settings.http.token)
    options: Any = {
        "log_config": None,
        "access_log": False,
        "lifespan": "off",
        "proxy_headers": False,
        "server_header": False,
        "http": limited_protocol(raise_the_limit()),
    }
    server = uvicorn.Server(uvicorn.Config(app, ws="none", timeout_graceful_shutdown=3, **options))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)

    def each_step(runner: Runner) -> None:
        is_first = monitor.runner is None and monitor.outage == STARTING
        if monitor.runner is not runner:
            warm_up(runner.job)
            runner.engine.scorer.warm_up()
            monitor.attach(runner)
        if is_first:
            gc.freeze()  # a full collection of all that was imported would hold requests up
            host, port = listener.getsockname()[:2]
            log.info("Listening on http://%s:%d/", f"[{host}]" if ":" in host else host, port)
        monitor.beat()
        if replica:
            replica.refresh(runner)

    def on_outage(cause: str) -> None:
        monitor.runner, monitor.outage = None, cause

    thread.start()
    try:
        return supervise(
            lambda: make_job(settings, learns=learns, follows=True),
            stopping,
            each_step,
            on_outage,
        )
    finally:
        server.should_exit, monitor.outage = True, "stopping"
        thread.join(5)
        listener.close()


def _listen(http: HttpSettings) -> socket.socket:
    http.check()
    family = socket.AF_INET6 if ":" in http.host else socket.AF_INET
    try:
        listener = socket.create_server((http.host, http.port), family=family, backlog=1024)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise StreamNBError(
            f"cannot listen on {http.host}:{http.port} ({cause}); try another --port"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Replica:
    """Picks up each model that the learner saves."""

    def __init__(self, path: Path) -> None:
        self.path, self._due = path, 0.0
        self._seen = self._stamp()

    def _stamp(self) -> tuple[int, int] | None:
        try:
            facts = self.path.stat()
        except OSError:
            return None
        return facts.st_ino, facts.st_mtime_ns

    def refresh(self, runner: Runner) -> None:
        if time.monotonic() < self._due:
            return
        self._due, seen, self._seen = time.monotonic() + 0.5, self._seen, self._stamp()
        if self._seen not in (seen, None):
            try:
                model = registry.load(self.path)
                with runner.scoring:
                    runner.engine.replace_model(model)
                log.info("Picked up a new model from %s.", self.path)
            except (ModelFileError, SettingsError) as error:
                log.warning("%s; the model in use stays", error)
