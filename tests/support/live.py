"""Feeds payments and their reports to a daemon as they happen, and again as a backlog."""

import time

import streamnb

from .processes import Daemon, append, json_lines, read_records, until

SETTINGS = {"labels.assume": "ok", "labels.wait": "7d", "source.idle_seconds": 0.05}


def live_and_as_a_backlog(folder, events, reports, model):
    """The records of each."""
    source, labels, out = (folder / f"{name}.jsonl" for name in ("events", "labels", "out"))
    flags = {"labels": labels, "id": "id", "time": "time", "probability": "fraud"}
    arguments = [f"--{name}={value}" for name, value in flags.items()]
    arguments += [f"--set={name}={value}" for name, value in SETTINGS.items()]
    with Daemon(
        source, *arguments, "--model", model, "--out", out, "--state", folder / "state"
    ) as daemon:
        for at, message in enumerate(sorted(events + reports, key=lambda message: message["time"])):
            append(labels if "label" in message else source, json_lines([message]))
            time.sleep(0.1 * (at % 500 == 0))
        until(lambda: daemon.summary()["rows"] == len(events))
        daemon.stop()
    streamnb.run(source, model, backlog := [], settings=SETTINGS, **flags)
    return read_records(out), backlog
