"""Keeps a job with state going through a broker's outages, by the same recovery as after a kill."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from streamnb_connectors.errors import Outage

from .job import Job
from .runner import RETRY_SECONDS, Runner

log = logging.getLogger("streamnb")


def supervise(
    make_job: Callable[[], Job],
    stopping: threading.Event,
    each_step: Callable[[Runner], None] = lambda _: None,
    on_outage: Callable[[str], None] = lambda _: None,
) -> dict[str, Any] | None:
    """Returns the summary, or None if stopped in an outage. One at the very start is an error."""
    has_run = False
    while not (has_run and stopping.is_set()):
        job = make_job()
        try:
            with Runner(job, stopping) as runner:
                has_run = True
                return runner.run(each_step)
        except Outage as outage:
            if not (has_run and job.settings.checkpoint.state):
                raise
            log.warning("%s; retrying", outage)
            on_outage(str(outage))
            stopping.wait(RETRY_SECONDS)
    return None
