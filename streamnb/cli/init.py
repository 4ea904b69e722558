from typing import Any

import click

from . import options
lazy from .starter import starter_config


@click.command("init")
@click.argument("source", nargs=-1, required=True)
@options.reading
@options.typing
@click.option(
    "--out", "target", metavar="FILE", help="A new file to write. [default: standard output]"
)
@options.configuring
def command(target: str | None, **flags: Any) -> None:
    """Write a commented config from a look at the data."""
    text = starter_config(options.settings_from(flags))
    if target in (None, "-"):
        print(text, end="")
    else:
        with open(target, "x", encoding="utf-8") as file:
            file.write(text)
