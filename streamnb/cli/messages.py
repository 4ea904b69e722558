"""Messages on standard error, as text or JSON, with secrets taken out."""

import datetime
import json
import logging
import sys
from collections.abc import Iterable

from streamnb.text import printable


class _Handler(logging.Handler):
    def __init__(self, form: str, timed: bool, secrets: Iterable[str]) -> None:
        super().__init__()
        self.form, self.timed, self.secrets = form, timed, list(secrets)

    def emit(self, record: logging.LogRecord) -> None:
        message, level = record.getMessage(), record.levelname.lower()
        for secret in self.secrets:
            message = message.replace(secret, "***")
        time = datetime.datetime.fromtimestamp(record.created, datetime.UTC).isoformat(
            "T", "seconds"
        )
        if self.form == "json":
            line = json.dumps({"time": time, "level": level, "message": message})
        else:
            prefix = (f"{time} " if self.timed else "") + ("" if level == "info" else f"{level}: ")
            line = prefix + printable(message)
        print(line, file=sys.stderr, flush=True)  # looked up now, as a progress bar wraps it


def log_to_stderr(form: str = "text", timed: bool = False, secrets: Iterable[str] = ()) -> None:
    logging.getLogger().handlers[:] = [_Handler(form, timed, secrets)]
    logging.getLogger("streamnb").setLevel(logging.INFO)
