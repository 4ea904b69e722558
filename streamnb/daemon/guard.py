"""Who may talk to the daemon.

Without a token it listens on loopback only, where the danger is another site's page in the user's
browser. Such a page gives itself away by its `Origin`, or, if it has pointed its own name at
127.0.0.1, by its `Host`.
"""

import base64
import contextlib
import hmac

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from streamnb.config import is_loopback


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self.token = app, token.encode() if token else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        host, origin = headers.get(b"host", b"").decode("latin-1"), headers.get(b"origin")
        name = host if host.endswith("]") else host.rpartition(":")[0] or host
        scope["trusted"] = self._has_token(headers.get(b"authorization", b""))
        answer = self.app
        if origin is not None and origin.decode("latin-1").partition("://")[2] != host:
            answer = JSONResponse({"error": "requests from other sites are refused"}, 403)
        elif self.token is None and not is_loopback(name):
            answer = JSONResponse({"error": "without a token, the Host must be localhost"}, 403)
        elif not scope["trusted"] and scope["path"] not in ("/health", "/ready"):
            challenge = {"WWW-Authenticate": 'Basic realm="streamnb"'}
            answer = JSONResponse({"error": "send Authorization: Bearer TOKEN"}, 401, challenge)
        await answer(scope, receive, send)

    def _has_token(self, authorization: bytes) -> bool:
        if self.token is None:
            return True
        scheme, _, given = authorization.partition(b" ")
        if scheme.lower() == b"basic":  # a browser's login box, with the token as the password
            with contextlib.suppress(ValueError):
                given = base64.b64decode(given).partition(b":")[2]
        return hmac.compare_digest(given, self.token)
