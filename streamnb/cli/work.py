"""Runs a job in a terminal: a progress bar, and the summary."""

import contextlib
import json
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

lazy from rich.console import Console
lazy from rich.progress import Progress

from streamnb.config import Settings
from streamnb.runner.feed import EVENTS
from streamnb.runner.job import make_job
from streamnb.runner.runner import Runner
from streamnb.runner.supervise import supervise

from .summary import summary_text

_BAR_AFTER_SECONDS = 1.0
_LINE_EVERY_SECONDS = 10.0


def work(settings: Settings, stopping: threading.Event, as_json: bool, learns: bool = True) -> None:
    with _progress() as progress:
        summary = supervise(lambda: make_job(settings, learns=learns), stopping, progress)
    report(summary, settings, as_json)


def report(summary: dict[str, Any] | None, settings: Settings, as_json: bool) -> None:
    if summary is not None:
        stream = sys.stderr if settings.output.path == "-" else sys.stdout
        print(json.dumps(summary) if as_json else summary_text(summary), file=stream)


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[Runner], None]]:
    """A bar in a terminal, and a line now and then elsewhere. A short run shows neither."""
    bar: Any = None
    due = time.monotonic() + (_BAR_AFTER_SECONDS if sys.stderr.isatty() else _LINE_EVERY_SECONDS)

    def show(runner: Runner) -> None:
        nonlocal bar, due
        if runner.engine.position - runner.watch.first_row < 2000:  # not while it compiles
            due = max(due, time.monotonic() + _BAR_AFTER_SECONDS)
        if time.monotonic() < due:
            return
        accuracy, share = (
            runner.engine.metrics.rolling()["accuracy"],
            runner.job.sources[EVENTS].progress(),
        )
        text = f"{runner.engine.position:,} rows" + (
            "" if accuracy is None else f", lately {accuracy:.1%} right"
        )
        if not sys.stderr.isatty() or (runner.settings.output.path == "-" and sys.stdout.isatty()):
            logging.getLogger("streamnb").info(
                "%s%s", text, "" if share is None else f" ({share:.0%} done)"
            )
            due = time.monotonic() + _LINE_EVERY_SECONDS
            return
        if bar is None:
            bar = stack.enter_context(
                Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            )
            bar.add_task(text, total=None if share is None else 1)
        bar.update(0, description=text, completed=share or 0)
        due = time.monotonic() + 0.1

    with contextlib.ExitStack() as stack:
        yield show
