"""Keeps a job going through a broker's outages, by the same recovery as after a kill."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from streamnb.estimators.model import Model
from streamnb_connectors.errors import Outage

from .job import Job
from .runner import Runner

log = logging.getLogger("streamnb")

_RETRY_SECONDS = 2.0


def supervise(
    make_job: Callable[[Model | None], Job],
    stopping: threading.Event,
    each_step: Callable[[Runner], None] = lambda _: None,
    on_outage: Callable[[str], None] = lambda _: None,
) -> dict[str, Any] | None:
    """Returns the summary, or None if stopped in an outage. One at the very start is an error."""
    model, has_run = None, False
    while not (has_run and stopping.is_set()):
        job = make_job(model)
        try:
            with Runner(job, stopping) as runner:
                has_run = True
                return runner.run(each_step)
        except Outage as outage:
            if not has_run or not (job.follows or job.settings.checkpoint.state):
                raise
            log.warning("%s; retrying", outage)
            on_outage(str(outage))
            # With state, memory may be ahead of what was committed. Without, it is all there is.
            model = None if job.settings.checkpoint.state else job.model
            stopping.wait(_RETRY_SECONDS)
    return None
