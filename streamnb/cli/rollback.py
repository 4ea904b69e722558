import datetime
import re
import time
from pathlib import Path

import click

from streamnb.errors import SettingsError
lazy from streamnb import storage
lazy from streamnb.config import seconds_in
lazy from streamnb.runner.copies import dated_copies, request_rollback
lazy from streamnb.text import table


def _shown(seconds: float) -> str:
    return f"{datetime.datetime.fromtimestamp(seconds, datetime.UTC):%Y-%m-%dT%H:%M:%S.%fZ}"


def _moment(text: str) -> float:
    if re.fullmatch(r"[\d.]+\s*[a-z]+", text):
        return time.time() - seconds_in("--to", text)
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        raise SettingsError(
            f"--to takes a time such as 2026-03-01T09:00, or an age such as 2h, not {text!r}"
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


@click.command("rollback")
@click.argument("state", type=click.Path(path_type=Path))
@click.option(
    "--to", metavar="TIME", help="A time, in UTC unless it has a zone, or an age such as 2h."
)
def command(state: Path, to: str | None) -> None:
    """List a job's dated copies of its model, or put one back.

    With --to, the last copy from before then takes the model's place. The job keeps its place in
    its sources and output, and its waiting events. It may be running or stopped.
    """
    if not storage.checkpoints_in(state):
        raise SettingsError(f"{state} is not a state folder")
    copies = dated_copies(state)
    if to is not None:
        copy = request_rollback(state, _moment(to))
        print(f"The model goes back to the copy of {_shown(copies[copy])}.")
        return
    rows = [
        (
            _shown(made),
            f"{storage.read_header(path)['sections']['engine']['position']:,}",
            str(path),
        )
        for path, made in copies.items()
    ]
    print(
        table([("Time", "Events", "File"), *rows], left=3) if rows else "There are no copies yet."
    )
