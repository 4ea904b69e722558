from typing import Any

import click
lazy from rich.console import Console
lazy from rich.progress import MofNCompleteColumn, Progress

from streamnb.errors import SettingsError, StreamNBError
lazy from streamnb.config import parse_value
lazy from streamnb.experiment.conduct import conduct
lazy from streamnb.experiment.ranking import ranking, ranking_rows
lazy from streamnb.text import table

from . import options


@click.command("experiment")
@click.argument("source", nargs=-1)
@click.option(
    "--models", metavar="A,B", help="nb, id3, ensemble or river:MODULE.CLASS. [default: our three]"
)
@click.option(
    "--grid",
    multiple=True,
    metavar="MODEL.PARAMETER=A,B",
    help="Try each value. Repeat it for more.",
)
@click.option("--seeds", metavar="0,1,2", help="Run each once per seed. [default: 0]")
@click.option(
    "--delay",
    "--delays",
    "delays",
    metavar="0,1000,7d",
    help="Labels come so many rows late or, with --time, a duration late. [default: 0]",
)
@click.option("--out", metavar="DIR", help="For results.csv, curves.csv and report.html.")
@click.option(
    "--probability", metavar="CLASS", help="The class to rank for. [default: the rarer of two]"
)
@options.reading
@options.typing
@options.configuring
def command(grid: tuple[str, ...], out: str | None, **flags: Any) -> None:
    """Compare models on streams.

    Each SOURCE is a stream of its own: what `run` takes, or a generator such as
    synth:SEA:drift=sudden:at=5000. Started again, it goes on from the runs that are done.
    """
    for name in "models", "seeds", "delays":
        if text := flags.pop(name):
            flags[f"experiment.{name}"] = [part.strip() for part in text.split(",")]
    settings = options.settings_from(flags | {"experiment.out": out})
    for line in grid:
        name, _, values = line.partition("=")
        model, _, parameter = name.rpartition(".")
        if not (model and values):
            raise SettingsError("--grid takes MODEL.PARAMETER=A,B, as in id3.window=500,2000")
        settings.experiment.grid.setdefault(model, {})[parameter] = list(
            map(parse_value, values.split(","))
        )
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
    ) as bar:
        task = bar.add_task("Runs", total=None)
        results = conduct(
            settings, {}, lambda done, runs: bar.update(task, completed=done, total=runs)
        )
    print(table(ranking_rows(ranking(results.to_dicts()))))
    if settings.experiment.out:
        print(f"\nThe report is {settings.experiment.out}/report.html")
    if results["error"].count() and not results["rows_per_second"].count():
        raise StreamNBError("every model failed")
