"""A new job that loads an old one's state folder goes on where that stood in the same input."""

import contextlib
import logging
from pathlib import Path
from typing import Any

from streamnb import storage
from streamnb.errors import SettingsError
from streamnb_connectors.batch import Position
from streamnb_connectors.sinks import Journal

from .feed import lanes_of
from .job import Job
from .journal import decode_entry
from .progress import Progress
from .state import StateFolder

log = logging.getLogger("streamnb")


def handed_over(job: Job) -> dict[str, Any]:
    """The old job's places in the input and the output. Empty if both are new."""
    folder = Path(job.settings.model.get("load", ""))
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
    if not positions and (job.output_name is None or own["out"] != job.output_name):
        return {}
    with contextlib.closing(StateFolder(folder)):
        if storage.has_later_batches(folder):
            raise SettingsError(
                f"the job in {folder} was killed; start it once as it was and stop it, so that a "
                "new job can go on from all that it did"
            )
    log.info("Going on from where the job in %s stood.", folder)
    if unsaved:
        log.warning("It was killed, so the model lacks its last %s messages.", f"{unsaved:,}")
    if waiting := old["join"][0].get("counts", {}).get("waiting"):
        log.warning("Its %s waiting events stay behind, and are not learned.", f"{waiting:,}")
    output = {name: own.get(name) for name in ("out", "output", "fingerprint")}
    return {"positions": positions, "rows": rows + unsaved, **output}
