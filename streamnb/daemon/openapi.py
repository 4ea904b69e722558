"""The OpenAPI description of the HTTP interface."""

from typing import Any

from streamnb import __version__
from streamnb.limits import MAX_BODY_BYTES, MAX_BODY_EVENTS, MAX_NESTING

_SCALAR = {"type": ["string", "number", "boolean", "null"]}
_RECORD = {
    "type": "object",
    "required": ["id"],
    "properties": {
        "id": _SCALAR,
        "key": _SCALAR,
        "prediction": _SCALAR,
        "probabilities": {"type": "object", "additionalProperties": {"type": "number"}},
        "probability": {"type": ["number", "null"], "description": "Of the class asked for."},
        "explanation": {"type": "object"},
        "fields": {"type": "object", "description": "The columns that --keep names."},
        "reasons": {"type": "array", "items": {"type": "object"}},
        "accepted": {
            "type": "boolean",
            "description": "For an earlier event's label: whether it counts.",
        },
        "reason": {"type": "string", "description": "Why a label was not accepted."},
        "error": {"type": "string"},
        "raw": {"type": ["string", "null"]},
    },
}


def _one_or_many(name: str) -> dict[str, Any]:
    one = {"$ref": f"#/components/schemas/{name}"}
    many = {"type": "array", "items": one, "maxItems": MAX_BODY_EVENTS}
    return {"application/json": {"schema": {"oneOf": [one, many]}}}


def _post(summary: str) -> dict[str, Any]:
    failures = {
        "400": f"Not JSON, not events, or nested over {MAX_NESTING} levels.",
        "401": "The token is missing or wrong.",
        "403": "From another site, or /learn on a score-only replica.",
        "413": f"Over {MAX_BODY_BYTES >> 20} MiB or {MAX_BODY_EVENTS:,} events.",
        "422": "A single event was refused. In a list, it gets an error record instead.",
        "503": "The job is recovering. Nothing was acknowledged.",
    }
    answers = {
        "200": {"description": "A record for each event.", "content": _one_or_many("Record")}
    }
    return {
        "post": {
            "summary": summary,
            "parameters": [{"name": "explain", "in": "query", "schema": {"type": "boolean"}}],
            "requestBody": {"required": True, "content": _one_or_many("Event")},
            "responses": answers | {code: {"description": text} for code, text in failures.items()},
        }
    }


def _get(summary: str, **more: Any) -> dict[str, Any]:
    return {"get": {"summary": summary, "responses": {"200": {"description": "Done."}} | more}}


def description() -> dict[str, Any]:
    return {
        "openapi": "3.1.0",
        "info": {"title": "streamnb", "version": __version__},
        "security": [{}, {"token": []}],
        "paths": {
            "/predict": _post("Score events. With --id, one that has an id waits for its label."),
            "/learn": _post(
                "Score labelled events and learn them, or bring earlier events' labels."
            ),
            "/health": _get(
                "Whether the job is moving.", **{"503": {"description": "It is stuck."}}
            ),
            "/ready": _get("Whether it can answer.", **{"503": {"description": "It is starting."}}),
            "/pause": {"post": _get("Stop learning. Scoring goes on.")["get"]},
            "/resume": {"post": _get("Start learning again.")["get"]},
            "/metrics": _get("Prometheus metrics."),
            "/status": _get("All that the dashboard shows, as JSON."),
            "/": _get("The dashboard."),
        },
        "components": {
            "schemas": {"Event": {"type": "object"}, "Record": _RECORD},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
