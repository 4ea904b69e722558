"""Checkpoints, and the one way back: load the newest, replay the journal, go on."""

import logging
from collections.abc import Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from streamnb import storage
from streamnb.config import seconds_in
from streamnb.engine.engine import Engine, Part
from streamnb.errors import SettingsError, StreamNBError
from streamnb.models import registry
from streamnb.models.migration import upgraded_checkpoint
from streamnb_connectors.batch import Position
from streamnb_connectors.records import Records
from streamnb_connectors.sinks import Journal

from .binding import binding_settings, check_unchanged, job_name
from .copies import keep_a_copy
from .feed import LABELS, Feed, Take
from .handover import handed_over, origin_of
from .job import Job
from .journal import Entry, FileJournal, decode_entry, encode_entry, logged
from .progress import Progress
from .state import StateFolder

log = logging.getLogger("streamnb")


class Recovery:
    """Holds the state folder. Making one puts the checkpoint's model in the job's."""

    def __init__(self, job: Job, folder: Path) -> None:
        self.progress = Progress(job.sources)
        self.job, self.binding, self.name = job, binding_settings(job), job_name(job)
        self.state = StateFolder(folder)
        self.journal: Journal = job.sink if isinstance(job.sink, Journal) else FileJournal(folder)
        # A job that can simply be done again from its checkpoint needs no journal.
        rereadable = all(source.rereadable for source in job.sources.values())
        self.journals = isinstance(job.sink, Journal) or job.follows or not rereadable
        self.sequence, self.origin = 0, origin_of(job)
        self._keep = seconds_in("checkpoint.keep", job.settings.checkpoint.keep)
        self.output_token: Any = None
        self._saved_output: Any = None
        self._ended_before = 0
        try:
            self.saved = self.state.read()
            if self.saved:
                self.saved = upgraded_checkpoint(self.saved)
                self._adopt_model(registry.restore(*self.saved["model"]), self.saved["runner"][0])
        except BaseException:
            self.close()
            raise

    def _adopt_model(self, restored: Any, own: Mapping[str, Any]) -> None:
        check_unchanged(own["settings"], self.binding, self.state.path)
        self.binding, self.name = own["settings"] | self.binding, own["job"]
        self._check_origin(own)
        self.origin = own.get("origin")
        self.job.model.become(restored)  # the caller may hold this very object

    def _check_origin(self, own: Mapping[str, Any]) -> None:
        """`--load` only starts a state. Beside one that began otherwise, it would be ignored."""
        load, save = (self.job.settings.model.get(name) for name in ("load", "save"))
        # Formats 1 and 2 show only whether a state began from some model.
        began_from = own.get(
            "origin", None if "model.max_values" in own["settings"] else self.origin
        )
        is_own = load and Path(load).resolve() in (
            self.state.path.resolve(),
            save and Path(save).resolve(),
        )
        if load and began_from != self.origin and not is_own:
            raise SettingsError(
                f"the state in {self.state.path} did not begin from {load}. Drop --load to carry on "
                "with the state's own model, or give --state a new folder to start from that one"
            )

    def recover(self, engine: Engine, feed: Feed) -> Iterator[Records]:
        """Bring the engine and the feed to where the job stood, and set `output_token`.

        Yields only the records that a power cut took from the output, to be written again.
        """
        resumed = bool(self.saved)
        own = self.saved["runner"][0] if self.saved else handed_over(self.job, engine)
        self._check_editions(own.get("editions", {}))
        if self.saved:
            engine.restore(self.saved)
        if engine.join:
            self._ended_before = engine.join.ended
        self.sequence, self.saved = own.get("sequence", 0), None
        everything = map(decode_entry, self.journal.replay(self.state.number, own.get("journal")))
        entries = [entry for entry in everything if entry.sequence > self.sequence]
        if entries and not resumed:
            raise SettingsError(
                f"{self.state.path} has a journal but no checkpoint; restore or empty it"
            )
        self.progress.advance(own.get("positions", {}))
        for entry in entries:
            self.progress.advance(_positions_of(entry, logged_whole=True))
        feed.open(self.progress.whole(), engine.schema.numeric)
        self.progress.advance(feed.positions())
        written = self._find_output(own, entries) if own else 0
        for at, entry in enumerate(entries):
            records = self._replay(entry, engine, feed)
            self.progress.advance(_positions_of(entry, logged_whole=False))
            if at >= written:
                yield records

    def _check_editions(self, before: dict[str, str | None]) -> None:
        self._editions = before
        for role, source in self.job.sources.items():
            # Format 2 spelled out that a broker had given no id.
            known = (
                before.get(role)
                if (before.get(role) or "").strip("0-") not in ("", "None")
                else None
            )
            before[role] = source.edition() or known
            if known not in (None, before[role]):
                raise StreamNBError(
                    f"{source.identity} is not the one that the state in {self.state.path} has read: it "
                    "was made anew, or is on another cluster. To read it from its start, start a new "
                    "job (kafka.job and --state), and --load the old state folder"
                )

    def _find_output(self, own: Mapping[str, Any], entries: list[Entry]) -> int:
        """Sets `output_token`, and returns how many entries' records need no writing again."""
        sink, written, path = self.job.sink, len(entries), self.job.settings.output.path
        if sink is None:
            return written
        prints = {own.get("fingerprint"), sink.fingerprint(own["output"])} - {None}
        if own["out"] != self.job.output_name or len(prints) > 1:
            if sink.end():
                raise SettingsError(
                    f"{path} is not the file that the job was writing, and would be erased; "
                    "move it away, or name a new file"
                )
        elif self.job.follows and not sink.end() and not sink.holds(own["output"]):
            log.info("%s was moved or emptied, so records go on in a new file.", path)
        else:
            tokens = [own["output"], *(entry.output for entry in entries)]
            while written and not sink.holds(tokens[written]):
                written -= 1
            self.output_token = tokens[written]
        return written

    def _replay(self, entry: Entry, engine: Engine, feed: Feed) -> Records:
        if entry.sequence != self.sequence + 1:
            lost = f"{self.sequence + 1:,} to {entry.sequence - 1:,}"
            raise StreamNBError(
                f"the journal has lost batches {lost}, so the state cannot be rebuilt"
            )
        parts = []
        for part in entry.parts:
            end = entry.positions.get(part.lane)
            batches = [part.batch()] if part.events else feed.retake(part.lane, part.count, end)
            for batch, start in zip(
                batches, accumulate(map(len, batches), initial=0), strict=False
            ):
                batch.faults |= {
                    at - start: why
                    for at, why in part.faults.items()
                    if 0 <= at - start < len(batch)
                }
            parts += [Part(batch, part.lane.startswith(LABELS)) for batch in batches]
        order = entry.order or range(sum(part.count for part in entry.parts))
        self.sequence, engine.paused = entry.sequence, entry.paused
        interleaving = np.array(order) if len(parts) > 1 else None
        return engine.process(parts, interleaving, entry.clock, entry.is_late)

    def log(self, take: Take, clock: float, is_late: bool, paused: bool, durable: bool) -> int:
        """Commit a batch that the engine has taken and the sink written. Returns the bytes logged."""
        self.sequence += 1
        self.progress.advance(take.positions)
        if not self.journals:
            return 0
        parts = []
        for lane, part in zip(take.lanes, take.parts, strict=True):
            source = self.progress.source_of(lane)
            parts.append(logged(lane, part.batch, whole=source is None or not source.rereadable))
        order = None if take.order is None else take.order.tolist()
        output = self.job.sink.token() if self.job.sink else None
        entry = encode_entry(
            Entry(
                self.sequence,
                clock,
                self.name,
                parts,
                order,
                take.positions,
                output,
                is_late,
                paused,
            )
        )
        self.journal.commit(entry, self.progress.latest(), durable)
        return len(entry)

    def has_begun_an_output(self) -> bool:
        """Until a checkpoint has some of its records, moving the output looks like a power cut."""
        sink = self.job.sink
        return bool(self.job.follows and self._saved_output == 0 and sink and sink.token())

    def checkpoint(self, engine: Engine) -> None:
        """Make the output and the waiting events durable, then write the state that names them."""
        sink, join, positions = self.job.sink, engine.join, self.progress.whole()
        if sink:
            sink.sync()
        if join:
            join.ledger.sync()
        own = {"sequence": self.sequence, "settings": self.binding, "positions": positions}
        self._saved_output = output = sink.token() if sink else None
        own |= {"out": self.job.output_name, "output": output}
        own |= {"fingerprint": sink.fingerprint(output) if sink else None}
        own |= {
            "job": self.name,
            "journal": self.journal.journal_token(),
            "editions": self._editions,
            "origin": self.origin,
        }
        with engine.model.lock:  # scoring changes nothing that is saved, so it may go on meanwhile
            sections = engine.export()
        kept = self.state.write(sections | {"runner": (own, {})})
        self.journal.checkpointed(self.state.number, kept)
        if join:  # the checkpoint before this one may still be needed
            join.ledger.discard(self._ended_before)
            self._ended_before = join.ended
        if engine.model.classes:
            keep_a_copy(
                self.state.newest, self._keep, self.job.settings.checkpoint.keep_megabytes * 1e6
            )

    def roll_back(self, engine: Engine) -> bool:
        """Take up the model that `streamnb rollback` has left, if there is one."""
        if not (request := self.state.path / storage.ROLLBACK).exists():
            return False
        model = registry.restore(*storage.read_sections(request)["model"])
        with engine.model.lock:
            engine.replace_model(model)
        for _ in range(2):  # so that falling back on the older checkpoint cannot undo it
            self.checkpoint(engine)
        request.unlink()
        storage.sync_folder(self.state.path)
        return True

    def close(self) -> None:
        if isinstance(self.journal, FileJournal):
            self.journal.close()
        self.state.close()


def _positions_of(entry: Entry, logged_whole: bool) -> dict[str, Position]:
    """Lanes that were logged whole start after the journal; the others are read through it again."""
    lanes = {part.lane for part in entry.parts if bool(part.events) == logged_whole}
    return {lane: position for lane, position in entry.positions.items() if lane in lanes}
