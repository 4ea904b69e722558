"""Tells the user what a job promises and what goes wrong, and stops one that makes no sense."""

import logging
import time
from collections.abc import Callable
from typing import Any

from streamnb.config import suggest
from streamnb.engine.engine import Engine
from streamnb.errors import EventError, SettingsError, StreamNBError
from streamnb.features import cells
from streamnb.limits import MAX_CLASSES
from streamnb.text import duration
from streamnb_connectors.batch import Batch
from streamnb_connectors.records import Records
from streamnb_connectors.sinks import Journal

from .feed import EVENTS, LABELS
from .job import Job

log = logging.getLogger("streamnb")

_ENOUGH_TO_JUDGE = 10_000  # rows, before a file that is mostly bad is given up on
_BURST = 5  # refusals that are logged at once; after that, one every `_QUIET_SECONDS`
_QUIET_SECONDS = 10.0


class Watch:
    def __init__(self, job: Job, engine: Engine) -> None:
        self.job, self.engine = job, engine
        self.first_row = engine.position
        self.on_batch: Callable[[Records, float], None] = lambda records, seconds: None
        self._first_error: str | None = None
        self._mentioned, self._mentioned_at = 0, 0.0
        self._one_class_at = self._quantity_at = 100
        self._spellings: dict[str, Any] = {}
        self._labels_seen = 0
        self._drifts, self._changes = engine.metrics.drift_count, engine.inputs.count
        self._logged: set[str] = set()
        source = job.sources.get(EVENTS)
        # A file can be mended and run again. A topic or a daemon must get past whatever comes.
        self._is_strict = not job.follows and source is not None and source.identity == "files"

    def announce(self, resumed: bool) -> None:
        if resumed:
            log.info(
                "Resumed from %s at event %s.",
                self.job.settings.checkpoint.state,
                f"{self.first_row:,}",
            )
        if not (self.job.learns or self.job.follows) and (unknown := self._unknown_class()):
            raise SettingsError(unknown)
        if self.engine.paused:
            log.warning("Learning is paused. POST /resume to a daemon starts it again.")
        self._log_news()
        if promise := self._promise():
            log.info("%s", promise)

    def _promise(self) -> str | None:
        job, sink = self.job, self.job.sink
        from_broker = any(source.identity != "files" for source in job.sources.values())
        if not job.settings.checkpoint.state:
            if job.follows and from_broker:
                return (
                    "No --state: each event gets its record at least once, and a restart goes on "
                    "from the group's offsets. What is learned is lost when the process ends."
                )
            if job.follows or isinstance(sink, Journal):
                return "No --state: a restart reads and writes everything again, and learns afresh."
            return None
        if not all(source.resumable for source in job.sources.values()):
            return (
                "This source cannot be read twice, so --state keeps the model and the counts but "
                "not a place in the input: events in flight at a kill are lost."
            )
        if sink is not None and not sink.resumable:
            return (
                "This output cannot be taken back, so --state learns each event exactly once, but "
                "the last records before a kill may be written again."
            )
        return "Each event is learned once and gets one record, whenever the process is killed."

    def _needs_labels_now(self) -> bool:
        job = self.job
        can_come_later = LABELS in job.sources or (
            job.settings.columns.id and job.settings.checkpoint.state
        )
        if job.model.learns_unlabelled or not job.learns:
            return job.settings.columns.label is not None and not can_come_later
        return not can_come_later and not (job.follows and job.settings.columns.id)

    def check_sample(self, sample: list[Batch]) -> None:
        schema = self.engine.schema
        if not schema.saw_label and self._needs_labels_now() and schema.first_columns:
            # Unlike a table, JSON events may bring the label later.
            if sample[0].has_all_columns or not (self.job.follows or self.job.settings.columns.id):
                raise schema.missing_label()
            if self.job.follows:
                log.warning("So far %s", schema.missing_label())
        try:
            self.job.model.check_columns(
                [n for n in schema.first_columns if n not in schema.skipped]
            )
        except EventError as error:
            if self._is_strict and not self.job.learns:
                raise SettingsError(error) from None
            log.warning("In the first events, %s", error)
        labels = schema.roles.given(sample, "label")
        if (
            self._is_strict
            and len(labels) >= 500
            and len(set(map(str, labels))) > 0.95 * len(labels)
        ):
            raise SettingsError(
                f"nearly every row has its own value of {schema.roles['label']!r}, so it is an id or a "
                f"quantity; --label needs a column of classes, with a limit of {MAX_CLASSES:,}"
            )

    def saw(self, records: Records, seconds: float) -> None:
        for refusal in records.refusals.values():
            self._first_error = self._first_error or refusal.error
            if self._mentioned >= _BURST and time.monotonic() - self._mentioned_at < _QUIET_SECONDS:
                break
            self._mentioned, self._mentioned_at = self._mentioned + 1, time.monotonic()
            more = " (more are counted, but seldom logged)" if self._mentioned >= _BURST else ""
            log.warning("Rejected %s%s", refusal.error, more)
        if self.engine.position >= _ENOUGH_TO_JUDGE:
            self._check_mostly_good()
        if self.engine.metrics.labelled >= self._one_class_at:
            self._one_class_at = 10 * self.engine.metrics.labelled
            self._warn_of_one_class()
        self._log_drifts()
        if (
            self.engine.metrics.labelled >= _ENOUGH_TO_JUDGE
            or len(self.engine.labels.values) >= 1000
        ):
            self._warn_of_a_quantity()
        self._warn_of_lookalikes()
        self._log_news()
        self.on_batch(records, seconds)

    def _log_drifts(self) -> None:
        metrics = self.engine.metrics
        new, self._drifts = metrics.drift_count - self._drifts, metrics.drift_count
        for drift in metrics.drifts[-new:] if new else ():
            rise = f"{drift['error_before']:.1%} to {drift['error_after']:.1%}"
            log.info("Drift at event %s: the error rose from %s.", f"{drift['row']:,}", rise)

    def _unknown_class(self) -> str | None:
        """What is wrong if a setting names a class that none of the labels has."""
        labels, job = self.engine.labels, self.job
        named = {"--probability": job.settings.output.probability}
        named["--threshold"] = next(iter(job.model.threshold or ()), None)
        for flag, label in named.items():
            if label is not None and labels.values and labels.find(label) < 0:
                hint = suggest(str(label), map(str, labels.values))
                return f"{flag} names the class {label!r}, which no label has had; {hint}"
        return None

    def _warnings(self) -> dict[str, str | None]:
        engine, join = self.engine, self.engine.join
        found = {"class": self._unknown_class() if self.job.model.classes else None}
        if leaks := engine.leaks.found:
            found["leak"] = (
                f"The column {' or '.join(map(repr, leaks[:5]))} alone predicts the label almost "
                "perfectly. That is usually a leak: if it is only known afterwards, --ignore it."
            )
        if join and (late := int(join.book["late_labels"][0])):
            found[f"late {len(str(late))}"] = (
                f"{late:,} labels came after their events' wait had ended. A labels.wait of "
                f"{duration(join.wait_for(0.95))} would have caught 95% of all labels so far."
            )
        return found

    def warnings(self) -> list[str]:
        """What an operator should know now."""
        return list(filter(None, [self.one_class_warning(), *self._warnings().values()]))

    def _log_news(self) -> None:
        inputs = self.engine.inputs
        new, self._changes = inputs.count - self._changes, inputs.count
        for change in inputs.changes[-new:][-_BURST:] if new else ():
            log.warning(
                "By event %s, %s %s.", f"{change['row']:,}", change["column"], change["change"]
            )
        for topic, warning in self._warnings().items():
            # A rare class may be long in coming, and a run says so at its end.
            if warning and topic not in self._logged and (topic != "class" or self.job.follows):
                self._logged.add(topic)
                log.warning("%s", warning)

    def _warn_of_lookalikes(self) -> None:
        """`a` and `A` may well be two classes, so they are kept apart, but not in silence."""
        labels = self.engine.labels.values
        for label in labels[self._labels_seen :]:
            first = self._spellings.setdefault(str(label).casefold().rstrip("."), label)
            if first != label:
                log.warning("The labels %r and %r are taken as two classes.", first, label)
        self._labels_seen = len(labels)

    def _warn_of_a_quantity(self) -> None:
        """Numbered classes are seldom a thousand, and leave few gaps. Amounts have a long tail."""
        labels = self.engine.labels.values
        if len(labels) < self._quantity_at:
            return
        self._quantity_at = len(labels) * 5 // 4
        numbers = [n for label in labels if type(n := cells.number(str(label), ".")) is float]
        if len(numbers) == len(labels) and (
            len(labels) >= 1000 or max(numbers) - min(numbers) > 1.25 * len(labels)
        ):
            self._quantity_at = 2 * MAX_CLASSES
            log.warning(
                "The label %r has %s different numbers, from %g to %g, so it looks like a quantity. "
                "streamnb predicts classes: check --label, or put the numbers in a few ranges.",
                *(
                    self.engine.schema.roles["label"],
                    f"{len(labels):,}",
                    min(numbers),
                    max(numbers),
                ),
            )

    def one_class_warning(self) -> str | None:
        if len(classes := self.job.model.classes) != 1:
            return None
        advice = (
            "If only that class is reported, set labels.assume to the class of the unreported events."
            if self.job.settings.labels.assume is None
            else "Are the labels of the other class arriving, with the ids of their events?"
        )
        return f"The model has only ever seen the class {classes[0]!r}, so it gives it probability 1. {advice}"

    def _warn_of_one_class(self) -> None:
        if warning := self.one_class_warning():
            log.warning("%s", warning)

    def _check_mostly_good(self) -> None:
        rows, rejected = self.engine.position, self.engine.rejected - self.engine.rejected_labels
        if self._is_strict and rejected > rows / 2:
            raise StreamNBError(
                f"{rejected:,} of {rows:,} rows are bad, so the run has stopped. The first was "
                f"{self._first_error or 'before this start'}. Mend the file, or say how to read it "
                "with source.format, source.delimiter or source.encoding"
            )

    def check_end(self, stopped: bool) -> None:
        """Called before the model is saved, so that a failed run cannot replace a good model."""
        job, engine = self.job, self.engine
        if stopped:
            resumable = all(source.resumable for source in job.sources.values())
            if resumable and not job.follows and not job.settings.checkpoint.state:
                raise StreamNBError(
                    f"interrupted after {engine.position:,} events; --state lets a run carry on"
                )
            return
        if self._is_strict and not engine.position:
            raise SettingsError(
                f"there are no events in {', '.join(job.settings.source.path) or 'the source'}"
            )
        self._check_mostly_good()
        if engine.position and not engine.schema.saw_label and self._needs_labels_now():
            raise engine.schema.missing_label()
        if engine.metrics.labelled and (unknown := self._unknown_class()):
            raise SettingsError(unknown)
        self._log_news()
        if engine.metrics.labelled < 100:
            self._warn_of_one_class()
        self._warn_of_a_quantity()
