"""The HTTP interface."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from importlib import resources
from typing import Any

import msgspec
import prometheus_client
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from streamnb.errors import FAILURES
from streamnb.features.values import is_missing
from streamnb.limits import MAX_EXPLAINED_EVENTS
from streamnb.runner.runner import Runner
from streamnb_connectors.batch import numbered
from streamnb_connectors.formats.json import as_event, batch_of

from .bodies import read_body, read_events, read_known_columns
from .monitor import STARTING, Monitor
from .openapi import description

_encode = msgspec.json.Encoder(enc_hook=lambda value: value.item()).encode
_SMALL_BODY = 1 << 16  # a larger one would hold up the other requests while it is read
_PATIENCE = 0.2  # seconds
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def _json(value: Any, status: int = 200) -> Response:
    return Response(_encode(value), status, media_type="application/json")


def _asset(name: str, media_type: str) -> Callable[[Request], Awaitable[Response]]:
    content = resources.files(__package__).joinpath(name).read_bytes()

    async def serve(_: Request) -> Response:
        return Response(content, headers=_PAGE_HEADERS, media_type=media_type)

    return serve


def make_app(monitor: Monitor) -> ASGIApp:
    async def running() -> Runner:
        """A request that comes during the first start waits for it."""
        while monitor.outage == STARTING and monitor.runner is None:
            await asyncio.sleep(0.05)
        if monitor.runner is None:
            raise HTTPException(503, "the job is recovering; try again shortly")
        return monitor.runner

    async def ready(_: Request) -> Response:
        return _json({"ready": bool(monitor.runner)}, 200 if monitor.runner else 503)

    async def pause(request: Request) -> Response:
        runner, paused = await running(), request.scope["path"] == "/pause"
        if not runner.job.learns:
            raise HTTPException(403, "this is a score-only replica, which never learns")
        try:
            await run_in_threadpool(runner.pause, paused)
        except FAILURES as error:
            raise HTTPException(503, f"nothing was acknowledged: {error}") from None
        return _json({"paused": paused})

    async def answer(request: Request) -> Response:
        started, learns = time.perf_counter(), request.scope["path"] == "/learn"
        data, runner = await read_body(request), monitor.runner or await running()
        explains = bool(request.scope["query_string"]) and request.query_params.get(
            "explain", "false"
        ).lower() not in ("0", "false", "no")
        result, is_streamed = None, False
        if not (learns or explains or data.startswith(b"[")):
            result = _score_at_once(runner, data)
        if result is None:
            result, is_streamed = await run_in_threadpool(_answer, runner, data, learns, explains)
        monitor.scored += 0 if is_streamed else len(result) if type(result) is list else 1
        monitor.served(learns, time.perf_counter() - started)
        return _json(result, 422 if type(result) is dict and "error" in result else 200)

    async def health(request: Request) -> Response:
        report = monitor.health()
        shown = report if request.scope["trusted"] else {"status": report["status"]}
        return _json(shown, 200 if report["status"] == "ok" else 503)

    def metrics(_: Request) -> Response:
        text = prometheus_client.generate_latest(monitor.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_PLAIN_0_0_4)

    async def refuse(_: Request, error: Any) -> Response:
        monitor.refused.labels(error.status_code).inc()
        return _json({"error": error.detail}, error.status_code)

    routes = [
        Route("/predict", answer, methods=["POST"]),
        Route("/learn", answer, methods=["POST"]),
        Route("/pause", pause, methods=["POST"]),
        Route("/resume", pause, methods=["POST"]),
        Route("/ready", ready),
        Route("/health", health),
        Route("/metrics", metrics),
        Route("/status", lambda _: _json(monitor.status())),
        Route("/openapi.json", lambda _: _json(description())),
        Route("/", _asset("dashboard.html", "text/html")),
        Route("/dashboard.js", _asset("dashboard.js", "text/javascript")),
        Route("/dashboard.css", _asset("dashboard.css", "text/css")),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: refuse})

    async def shortcut(scope: Scope, receive: Receive, send: Send) -> None:
        """Starlette's layers take longer than scoring an event, so `/predict` goes round them."""
        if scope["path"] != "/predict" or scope["method"] != "POST":
            return await app(scope, receive, send)
        request = Request(scope, receive)
        try:
            response = await answer(request)
        except HTTPException as error:
            response = await refuse(request, error)
        await response(scope, receive, send)

    return shortcut


def _score_at_once(runner: Runner, data: bytes) -> dict[str, Any] | None:
    """The usual single event needs no trip to a thread, which takes longer than scoring it.

    It even waits a little for the model. Requests that went round would crowd out the lock's holder.
    """
    lock = runner.job.model.lock
    if (
        len(data) > _SMALL_BODY
        or not runner.engine.scorer.has_short_cut
        or not isinstance(event := read_events(data), dict)
        or not lock.acquire(timeout=_PATIENCE)
    ):
        return None
    try:
        return runner.engine.scorer.score_one(event)
    finally:
        lock.release()


def _answer(runner: Runner, data: bytes, learns: bool, explains: bool) -> tuple[Any, bool]:
    """A record or a list of them, and whether the events joined the stream."""
    schema = runner.engine.schema
    known = filter(None, [*schema.types, schema.model.reader.time])
    names = tuple(dict.fromkeys(name for name in known if name not in schema.left_out))
    if not (learns or explains or schema.model.key) and (
        columns := read_known_columns(data, names)
    ):
        records = runner.engine.scorer.score(numbered([{}] * len(columns[names[0]])), columns)
        if not records.refusals:  # whose records quote their events
            return records.encodable(), False
    body = read_events(data)
    answers, is_streamed = _records(
        runner, body if isinstance(body, list) else [body], learns, explains
    )
    return answers if isinstance(body, list) else answers[0], is_streamed


def _records(
    runner: Runner, values: list[Any], learns: bool, explains: bool
) -> tuple[list[Any], bool]:
    """An answer for each value. Events join the stream by `/learn`, or to wait by their ids."""
    engine, schema = runner.engine, runner.engine.schema
    if learns and not runner.job.learns:
        raise HTTPException(403, "this is a score-only replica; send labels to the learner")
    if explains and len(values) > MAX_EXPLAINED_EVENTS:
        raise HTTPException(413, f"at most {MAX_EXPLAINED_EVENTS} events are explained at once")
    batch = batch_of(list(map(as_event, values)), range(len(values)))
    explanations = engine.scorer.explain(batch) if explains else []
    if not learns and (engine.join is None or not schema.roles.given([batch], "id")):
        return _explained(engine.scorer.score(batch).dicts(), explanations), False
    if not learns:
        batch.events = schema.roles.without_labels(batch)
    elif not engine.model.learns_unlabelled:
        lacking = (
            at for at, label in enumerate(schema.roles.cells(batch, "label")) if is_missing(label)
        )
        batch.faults = (
            dict.fromkeys(lacking, f"{schema.roles['label']!r} is missing") | batch.faults
        )
    try:
        records = runner.submit(batch, durable=learns)
    except FAILURES as error:
        raise HTTPException(503, f"nothing was acknowledged: {error}") from None
    given = dict(zip(records.places(), records.dicts(), strict=True))
    ids = schema.roles.cells(batch, "id")
    answers = [given.get(at) or {"id": ids[at], "accepted": True} for at in range(len(values))]
    for at, cause in records.unused.items():
        answers[at] |= {"accepted": False, "reason": cause}
    return _explained(answers, explanations), True


def _explained(answers: list[Any], explanations: list[Any]) -> list[Any]:
    for answer, explanation in zip(answers, explanations, strict=False):
        if "prediction" in answer:
            answer["explanation"] = explanation
    return answers
