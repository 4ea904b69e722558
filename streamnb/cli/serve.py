from typing import Any

import click

lazy from streamnb.daemon.serve import serve

from . import options
lazy from .work import report


@click.command("serve")
@click.argument("source", nargs=-1)
@options.reading
@options.learning
@options.writing
@click.option("--port", type=int, metavar="N", help="For HTTP; 0 picks a free one. [default: 8000]")
@click.option(
    "--host", metavar="ADDRESS", help="Any but loopback needs a token. [default: 127.0.0.1]"
)
@click.option(
    "--score-only", is_flag=True, default=None, help="Learn nothing; reload --load when it changes."
)
@options.configuring
def command(as_json: bool, **flags: Any) -> None:
    """Follow a source for ever, with HTTP and a dashboard.

    SOURCE is a file, a folder, a quoted glob, - or kafka://HOST:PORT/TOPIC. Without one, events
    come by HTTP alone.
    """
    stopping = options.stop_on_signals()
    settings = options.settings_from(flags, timed=True)
    report(serve(settings, stopping), settings, as_json)
