from typing import Any

import click

from . import options
lazy from .work import work


@click.command("run")
@click.argument("source", nargs=-1)
@options.reading
@options.learning
@options.writing
@options.configuring
def command(as_json: bool, **flags: Any) -> None:
    """Score each event, then learn from it, to the source's end.

    SOURCE is one or more files, a folder, - (standard input), kafka://HOST:PORT/TOPIC, or
    river:NAME, such as river:Shuttle.
    """
    stopping = options.stop_on_signals()
    work(options.settings_from(flags), stopping, as_json)
