"""Gets OAuth tokens for kafka-python by the client credentials grant. librdkafka does so itself."""

import base64
import functools
import json
import threading
import time
import urllib.parse
import urllib.request

from kafka.net.sasl.oauth import AbstractTokenProvider

from streamnb_connectors.errors import Outage, SourceSettingsError


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """A token is used for half of its life, so that a connection never logs in with a dying one."""

    def __init__(self, url: str, client_id: str, secret: str, scope: str | None) -> None:
        form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
        login = base64.b64encode(f"{client_id}:{secret}".encode()).decode()
        self._request = urllib.request.Request(url, urllib.parse.urlencode(form).encode())
        self._request.add_unredirected_header("Authorization", f"Basic {login}")
        self._token, self._renew_at, self._lock = "", 0.0, threading.Lock()

    def token(self) -> str:
        with self._lock:
            if time.monotonic() >= self._renew_at:
                try:
                    with urllib.request.urlopen(self._request, timeout=10) as response:
                        answer = json.load(response)
                    self._token = answer["access_token"]
                except (OSError, ValueError, KeyError) as error:
                    is_refusal = getattr(error, "code", None) in (400, 401, 403)
                    failure = SourceSettingsError if is_refusal else Outage
                    raise failure(f"kafka.token_url gave no token: {error}") from None
                self._renew_at = time.monotonic() + float(answer.get("expires_in", 120)) / 2
            return self._token


tokens = functools.cache(Tokens)  # all connections share them
