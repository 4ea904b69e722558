import json
from pathlib import Path

import click

from streamnb.errors import SettingsError
lazy from streamnb.models.model import as_json as plain
lazy from streamnb.models.registry import load
lazy from streamnb_connectors.formats.json import decode_event

lazy from .description import description_text


@click.command("inspect")
@click.argument("path", metavar="MODEL")
@click.option("--json", "as_json", is_flag=True, help="Print it as one JSON object.")
@click.option("--out", metavar="FILE", help="Draw it, as .html, .png or .svg.")
@click.option("--event", metavar="JSON", help="Show the evidence for this one event instead.")
def command(path: str, as_json: bool, out: str | None, event: str | None) -> None:
    """Show what a model has learned.

    MODEL is a saved model, or a state folder.
    """
    model = load(path)
    features = None if event is None else decode_event(event.encode(errors="surrogateescape"))
    if isinstance(features, str):
        raise SettingsError(f"--event: {features}")
    if features is not None:
        text = json.dumps(plain(model.explain_one(features)), indent=None if as_json else 2)
    else:
        text = json.dumps(model.describe()) if as_json else description_text(model)
    if out is None:
        print(text)
    elif Path(out).resolve() == Path(path).resolve():
        raise SettingsError(f"--out {out} would overwrite the model")
    else:
        model.plot(features).save(out, text)
