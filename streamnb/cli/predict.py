from typing import Any

import click

from . import options
lazy from .work import work


@click.command("predict")
@click.argument("load", metavar="MODEL")
@click.argument("source", nargs=-1, required=True)
@options.reading
@options.writing
@options.configuring
def command(as_json: bool, **flags: Any) -> None:
    """Score with a saved model, and learn nothing.

    Records go to standard output, unless --out or --json is given. If the events have labels, the
    summary has the metrics too.
    """
    stopping = options.stop_on_signals()
    settings = options.settings_from(flags)
    # A config may be the one that trained the model, whose state and file must stay as they are.
    settings.model.pop("save", None)
    settings.checkpoint.state = None
    if not as_json:
        settings.output.path = settings.output.path or "-"
    work(settings, stopping, as_json, learns=False)
