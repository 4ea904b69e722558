"""A new job that loads an old one's state folder goes on where that stood in the same input."""

import contextlib
import logging
from pathlib import Path
from typing import Any

from streamnb import storage
from streamnb.engine.delay import Delay
from streamnb.engine.engine import Engine
from streamnb.errors import SettingsError
from streamnb.storage import Sections
from streamnb_connectors.batch import Position
from streamnb_connectors.sinks import Journal

from .feed import lanes_of
from .job import Job
from .journal import decode_entry
from .progress import Progress
from .state import StateFolder

log = logging.getLogger("streamnb")


def origin_of(job: Job) -> int | None:
    """Tells the model that `--load` names from any other."""
    if "load" not in job.settings.model:
        return None
    path = Path(job.settings.model["load"])
    return storage.fingerprint((storage.checkpoints_in(path) or [path])[-1])


def handed_over(job: Job, engine: Engine) -> dict[str, Any]:
    """Gives the engine the old job's waiting events. Returns its places in the input and output."""
    folder = Path(job.settings.model.get("load", ""))
    if engine.join:
        engine.join.restore({})
    if "load" not in job.settings.model or not storage.checkpoints_in(folder):
        return {}
    _, old = storage.read_checkpoint(folder)
    own, rows = old["runner"][0], old["engine"][0]["position"]
    later = job.sink.entries_of(own["job"], own["journal"]) if isinstance(job.sink, Journal) else ()
    was = own["settings"]
    alike = {
        role: s for role, s in job.sources.items() if was.get(f"the source of {role}") == s.identity
    }
    progress, unsaved = Progress(alike), 0
    progress.advance(own["positions"])
    for entry in map(decode_entry, later):  # their records are out, and must not be written again
        progress.advance(entry.positions)
        unsaved += sum(part.count for part in entry.parts)
    positions: dict[str, Position] = {}
    for role, source in alike.items():
        adopted = source.adopt(lanes_of(role, progress.whole()), own.get("editions", {}).get(role))
        positions |= {f"{role}/{lane}": position for lane, position in adopted.items()}
    goes_on = positions or (job.output_name is not None and own["out"] == job.output_name)
    waiting = old["join"][0].get("last", 0) > old["join"][0].get("ended", 0)
    if not (goes_on or waiting or old["delay"][0]):
        return {}
    with contextlib.closing(StateFolder(folder)):
        if storage.has_later_batches(folder):
            raise SettingsError(
                f"the job in {folder} was killed; start it once as it was and stop it, so that a "
                "new job can go on from all that it did"
            )
        _carry_over(folder, old, engine)
    if not goes_on:
        return {}
    log.info("Going on from where the job in %s stood.", folder)
    if unsaved:
        log.warning("It was killed, so the model lacks its last %s messages.", f"{unsaved:,}")
    engine.position = rows + unsaved
    output = {name: own.get(name) for name in ("out", "output", "fingerprint")}
    return {"positions": positions, **output}


def _carry_over(folder: Path, old: Sections, engine: Engine) -> None:
    """The waiting events go on waiting. Those that the new settings have no place for are refused."""
    join, delay = old["join"][0], old["runner"][0]["settings"]["labels.delay"]
    if join.get("counts", {}).get("waiting") and engine.join is None:
        raise SettingsError(f"events are waiting in {folder}, so give --id, or load a model file")
    if engine.join:
        engine.join.ledger.copy_from(folder)
    # The metrics start afresh. Labels that a delay of another kind held are due at once.
    old["join"] = (
        join | {"counts": {"waiting": join.get("counts", {}).get("waiting", 0)}, "ages": 0},
        {},
    )
    header, held = old["delay"]
    if header and (type(delay) is not type(engine.settings.labels.delay) or not engine.delay):
        engine.labels.renumber(old["metrics"][0]["labels"])
        (due := Delay(0)).restore(header, held)
        engine.learn_held(due)
        old["delay"] = {}, {}
    engine.position = old["engine"][0]["position"] if old["delay"][0] else 0
    engine.take_over_waiting(old)
