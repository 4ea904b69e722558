"""Moves batches from the feed through the engine to the sink. `commit` owns the order."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeVar

from streamnb import storage
from streamnb.engine.engine import Engine, Part
from streamnb.engine.ledger import Ledger
from streamnb.errors import SettingsError, StreamNBError
from streamnb.limits import MAX_CELLS
from streamnb.models.model import Model
from streamnb_connectors.batch import Batch
from streamnb_connectors.errors import Outage
from streamnb_connectors.records import Records
from streamnb_connectors.source import SAMPLE_ROWS

from .binding import job_name
from .feed import EVENTS, Feed, Take
from .job import Job
from .recovery import Recovery
from .watch import Watch

log = logging.getLogger("streamnb")

T = TypeVar("T")
RETRY_SECONDS = 2.0
_IDLE_SECONDS = 0.005
_LONGEST_BATCH_SECONDS, _COLUMN_SECONDS = 0.1, 2e-4
# A busy job checkpoints sooner than it is told to, so that a restart has little to do again.
_MOST_REPLAY_SECONDS = 1.0
_MOST_JOURNAL_BYTES = 128 << 20


class Runner:
    def __init__(self, job: Job, stopping: threading.Event) -> None:
        self.job, self.settings, self.sink = job, job.settings, job.sink
        self.stopping = stopping
        self.committing = threading.RLock()  # held until a batch is safe
        self.scoring = job.model.lock  # held only while the engine works
        self.recovery: Recovery | None = None
        self.outage: str | None = None
        self._failure: Exception | None = None
        self.checkpointed_at = self._started = time.monotonic()
        self._work = self._checkpoint_cost = 0.0
        self._journal_bytes, self._batch_size = 0, 1024
        self._begun = self._sink_is_open = self.unsaved = self._halted = False

    def __enter__(self) -> Self:
        job, settings = self.job, self.settings
        with contextlib.ExitStack() as stack:
            folder = Path(settings.checkpoint.state) if settings.checkpoint.state else None
            if folder:
                self.recovery = stack.enter_context(contextlib.closing(Recovery(job, folder)))
            name = self.recovery.name if self.recovery else job_name(job)
            for source in job.sources.values():
                source.job = name
            if self.sink:
                self.sink.job = name
            ledger = None
            if (
                settings.columns.id
                and not job.model.learns_unlabelled
                and (job.learns or not job.follows)
            ):
                ledger = Ledger(folder)
                stack.callback(ledger.close)
            self.engine = Engine(job.model, settings, ledger, job.learns)
            if job.follows:
                self.engine.refit = None
            self.feed = Feed(
                job.sources,
                lambda batch, after: self.engine.usable_times(batch, after, time.time()),
                settings.source.idle_seconds,
            )
            stack.callback(self.feed.close)
            if self.sink:
                stack.callback(self.sink.close)
            _check_apart(job)
            resumed = self._catching_up = bool(self.recovery and self.recovery.saved)
            if self.recovery:
                for records in self.recovery.recover(self.engine, self.feed):
                    self._write(records)
            else:
                self.feed.open({}, frozenset())
            self.watch = Watch(job, self.engine)
            if resumed or any(source.moves_on for source in job.sources.values()):
                self._begin()
            elif job.follows and self.sink and not self.sink.end():
                self._open_sink()
            self._roll_back()
            self.watch.announce(resumed)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self.committing:
            self._halted = True
            self._stack.close()

    def _roll_back(self) -> None:
        if self.recovery and self._begun and self.recovery.roll_back(self.engine):
            log.info("The model has gone back to the copy that `streamnb rollback` chose.")
            self.unsaved = True

    def pause(self, paused: bool) -> None:
        """Stop or start learning, from any thread. It outlasts a kill once this returns."""
        with self.committing:
            self._check_running()
            self.engine.paused = paused
            self.checkpoint() if self._begun else self._begin()
        log.info("Learning is paused." if paused else "Learning goes on.")

    def _begin(self) -> None:
        """Waits for the input to prove usable, so that a mistake leaves no state and no empty file."""
        self._begun = True
        self._open_sink()
        self.checkpoint()

    def _open_sink(self) -> None:
        if self.sink and not self._sink_is_open:
            goes_on = any(source.keeps_own_place for source in self.job.sources.values())
            afresh = self.sink.end() if goes_on else None
            self.sink.open(self.recovery.output_token if self.recovery else afresh)
        self._sink_is_open = True

    def _write(self, records: Records) -> None:
        self._open_sink()
        if self.sink and records:
            self.sink.write(records)

    def _patiently(self, action: Callable[[], T]) -> T | None:
        """A daemon without state has only its memory, so it waits an outage out in place.

        Gives None if the job is stopped meanwhile.
        """
        while True:
            try:
                result, self.outage = action(), None
                return result
            except Outage as outage:
                if self.recovery or not self.job.follows:
                    raise
                log.warning("%s; retrying", outage)
                self.outage = str(outage)
            if self.stopping.wait(RETRY_SECONDS):
                return None

    def run(self, progress: Callable[[Runner], None] = lambda _: None) -> dict[str, Any]:
        """Work until the sources end or `stopping` is set. Returns the summary."""
        progress(self)
        while not self.stopping.is_set() and (self.job.follows or not self.feed.has_ended()):
            if not self._step() and self.job.follows:  # other sources wait in their polls
                self.stopping.wait(_IDLE_SECONDS)
            progress(self)
        with self.committing:
            self._check_running()
            self._halted, stopped = True, self.stopping.is_set()
            if self.unsaved:
                self.checkpoint()
            if not stopped:
                with self.scoring:
                    self.engine.finish()  # after the checkpoint: if the source grows, they are still held
            self.watch.check_end(stopped)
            if self.sink and (self._sink_is_open or not stopped):
                self._open_sink()
                self.sink.token()  # waits for the last write, and raises if that failed
            if "save" in self.settings.model:
                self._model_to_save().save(self.settings.model["save"])
            return self.summary()

    def _model_to_save(self) -> Model:
        if self.engine.refit and (refitted := self.engine.refit.refitted(self.job.model)):
            log.warning(
                "The rows are sorted by class, so the summary overrates the model, which ended up "
                "expecting the last class. The saved model has learned them again in mixed order."
            )
            return refitted
        return self.job.model

    def _step(self) -> bool:
        take = self._patiently(self._take)
        with self.committing:
            self._check_running()
            if not take:
                self._roll_back()
            if self._catching_up and not take:
                self._catching_up = not self.feed.has_caught_up()
            if not take:
                self._follow_rotation()
            if take or (not self._catching_up and self.engine.is_due(time.time())):
                self.commit(take or Take([], [], None, {}))
            elif self._checkpoint_is_due():
                self.checkpoint()
            if take:
                self._roll_back()
        return take is not None

    def _take(self) -> Take | None:
        settled = self.engine.schema.settled or EVENTS not in self.job.sources or self._settle()
        return self.feed.take(self._next_batch_size()) if settled else None

    def _settle(self) -> bool:
        sample = self.feed.sample(SAMPLE_ROWS)
        if sample:
            with self.committing, self.scoring:
                self.engine.schema.settle(sample, self.job.learns)
                self.watch.check_sample(sample)
                self.job.sources[EVENTS].numeric = self.engine.schema.numeric
                self._begin()
        return sample is not None

    def _next_batch_size(self) -> int:
        most = self.settings.source.batch_size or 32_768
        width = max(len(self.engine.labels.values), len(self.engine.schema.first_columns), 1)
        return min(self._batch_size, most, max(MAX_CELLS // width, 64))

    def _adapt_batch_size(self, rows: int, seconds: float) -> None:
        """Small at first, until it shows how many classes and columns there are.

        Batches also stay short in time, since a daemon's requests and Ctrl-C wait behind them.
        """
        per_column = _COLUMN_SECONDS * len(self.engine.schema.types)  # fewer rows would not save it
        if seconds - per_column > _LONGEST_BATCH_SECONDS * (1 if self.job.follows else 4):
            self._batch_size = max(rows // 2, 256 if self.job.follows else 32)
        else:
            self._batch_size = max(self._batch_size, 2 * rows)

    def submit(self, batch: Batch, durable: bool) -> Records:
        """Add events to the stream, from any thread. They survive a kill once this returns."""
        if self.outage:
            raise Outage(self.outage)
        with self.committing:
            try:
                return self.commit(Take(["http"], [Part(batch)], None, {}), durable)
            except Exception as error:
                self._failure = self._failure or error  # for the main thread to end or recover by
                raise

    def commit(self, take: Take, durable: bool = False) -> Records:
        """Engine, then output, then journal, then perhaps a checkpoint.

        A crash before the journal entry leaves output that the restart drops and makes again. A
        crash after it leaves a batch that the restart replays without output.
        """
        with self.committing:
            self._check_running()
            self._halted = True  # unless all goes well: memory would then be ahead of the state
            if not self._begun:
                self._begin()
            self._follow_rotation()
            started, clock = time.monotonic(), time.time()
            with self.scoring:
                records = self.engine.process(take.parts, take.order, clock, self._catching_up)
            self._adapt_batch_size(
                sum(len(part.batch) for part in take.parts), time.monotonic() - started
            )
            self._patiently(lambda: self._write(records))
            if self.recovery:
                self._journal_bytes += self.recovery.log(
                    take, clock, self._catching_up, self.engine.paused, durable
                )
            if not self.outage:  # else the next start takes them again
                self.feed.done_with(take.positions)
            self.unsaved, self._work = True, self._work + time.monotonic() - started
            if self._checkpoint_is_due():
                self.checkpoint()
            self._halted = False
            self.watch.saw(records, time.monotonic() - started)
            return records

    def _follow_rotation(self) -> None:
        if self.job.follows and self.sink and self.sink.follow_rotation() and self._begun:
            self.checkpoint()  # before any record goes to the new file

    def _check_running(self) -> None:
        if self._halted:
            raise self._failure or StreamNBError(
                "the job has stopped, so nothing more can be committed"
            )

    def _checkpoint_is_due(self) -> bool:
        overdue = time.monotonic() - self.checkpointed_at >= self.settings.checkpoint.every_seconds
        busy = self._work > max(_MOST_REPLAY_SECONDS, 40 * self._checkpoint_cost)
        long_replay = self._journal_bytes > (0 if busy else _MOST_JOURNAL_BYTES)
        new_output = self.recovery is not None and self.recovery.has_begun_an_output()
        return self.unsaved and (overdue or long_replay or new_output)

    def checkpoint(self) -> None:
        started = time.monotonic()
        if self.recovery:
            self.recovery.checkpoint(self.engine)
        elif self.engine.join:
            self.engine.join.ledger.discard(self.engine.join.ended)
        if self.job.follows and self.unsaved and "save" in self.settings.model:
            # As with a checkpoint, scoring need not wait for the disk.
            with self.scoring:
                saved = self.job.model.export()
            storage.write(Path(self.settings.model["save"]), *saved, compress=False)
        self.checkpointed_at, self.unsaved = time.monotonic(), False
        self._work, self._journal_bytes = 0.0, 0
        self._checkpoint_cost = self.checkpointed_at - started

    def summary(self) -> dict[str, Any]:
        summary = self.engine.summary()
        summary["rows_this_run"] = summary["rows"] - self.watch.first_row
        summary["stopped_early"] = self.stopping.is_set() and not self.job.follows
        summary["warnings"] = self.watch.warnings()
        return summary | {"seconds": time.monotonic() - self._started}


def _check_apart(job: Job) -> None:
    """The inputs are asked first, so that a mistyped one makes no output topic."""
    inputs = {source.edition() for source in job.sources.values()} - {None}
    if inputs and job.sink and job.sink.edition() in inputs:
        raise SettingsError("--out is one of the inputs under another address, and would feed it")
