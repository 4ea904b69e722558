"""Runs a job in a terminal: signals, a progress bar, and the summary."""

import contextlib
import json
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from streamnb.runner.feed import EVENTS
from streamnb.runner.job import Job
from streamnb.runner.runner import Runner

_BAR_AFTER_SECONDS = 1.0
_LINE_EVERY_SECONDS = 10.0


def work(job: Job, as_json: bool) -> None:
    runner = Runner(job)
    stop_on_signals(runner.stopping.set)
    with runner, _progress() as progress:
        summary = runner.run(progress)
    report(summary, as_json, records_on_stdout=job.settings.output.path == "-")


def stop_on_signals(stop: Callable[[], None]) -> None:
    """The first signal lets the batch finish. A second one ends the process at once."""

    def handle(number: int, _: Any) -> None:
        signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=stop).start()  # the interrupted code may hold the lock it needs

    signal.signal(signal.SIGTERM, handle)
    signal.signal(signal.SIGINT, handle)


def report(summary: dict[str, Any], as_json: bool, records_on_stdout: bool) -> None:
    stream = sys.stderr if records_on_stdout else sys.stdout
    if as_json:
        print(json.dumps(summary), file=stream)
    else:
        from .summary import summary_text

        print(summary_text(summary), file=stream)


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[Runner], None]]:
    """A bar in a terminal, and a line now and then elsewhere. A short run shows neither."""
    bar: Any = None
    due = time.monotonic() + (_BAR_AFTER_SECONDS if sys.stderr.isatty() else _LINE_EVERY_SECONDS)

    def show(runner: Runner) -> None:
        nonlocal bar, due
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
            from rich.console import Console
            from rich.progress import Progress

            bar = stack.enter_context(
                Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            )
            bar.add_task(text, total=None if share is None else 1)
        bar.update(0, description=text, completed=share or 0)
        due = time.monotonic() + 0.1

    with contextlib.ExitStack() as stack:
        yield show
