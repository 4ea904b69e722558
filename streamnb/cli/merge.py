from pathlib import Path

import click

from streamnb.errors import SettingsError
lazy from streamnb.models.bayes.model import NaiveBayes
lazy from streamnb.models.registry import load


@click.command("merge")
@click.argument("paths", nargs=-1, required=True, metavar="MODEL...")
@click.option("--save", required=True, metavar="MODEL", help="Where the sum goes.")
def command(paths: tuple[str, ...], save: str) -> None:
    """Add up naive Bayes models that learned apart."""
    if len(parts := {Path(path).resolve() for path in paths}) < len(paths):
        raise SettingsError("a part is named twice, and its rows would count twice")
    if Path(save).resolve() in parts:
        raise SettingsError(f"--save {save} would overwrite one of the parts; choose another path")
    total = None
    for path in paths:
        part = load(path)
        try:
            if not isinstance(part, NaiveBayes):
                raise SettingsError(
                    f"it is of kind {part.kind}, and only naive Bayes models can be merged"
                )
            total = part if total is None else total.merge(part)
        except SettingsError as error:
            raise SettingsError(f"{path}: {error}") from error
    assert total is not None
    total.save(save)
    facts = total.describe()
    print(
        f"{save} has learned {facts['rows_learned']:,} rows; {facts['values_dropped']:,} rare values were dropped."
    )
