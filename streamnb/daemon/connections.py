"""Keeps idle connections from using up the files that the process may open."""

import asyncio
import resource
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MOST = 4096


def raise_the_limit() -> int:
    """Returns how many connections may be open. Half of the files are kept for the job itself."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft, 2 * _MOST if hard == resource.RLIM_INFINITY else min(2 * _MOST, hard))
    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return min(wanted // 2, _MOST)


def limited_protocol(most: int) -> type[asyncio.Protocol]:
    """Past the limit, the connection that has been quiet longest is closed."""
    quiet_first: dict[Any, None] = {}

    class Limited(HttpToolsProtocol):
        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            quiet_first[self] = None
            if len(quiet_first) > most:
                del quiet_first[oldest := next(iter(quiet_first))]
                oldest.transport.abort()

        def on_message_complete(self) -> None:
            quiet_first[self] = quiet_first.pop(self, None)
            super().on_message_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            quiet_first.pop(self, None)
            super().connection_lost(exc)

    return Limited
