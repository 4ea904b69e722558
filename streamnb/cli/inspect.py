import json

import click


@click.command("inspect")
@click.argument("path", metavar="MODEL")
@click.option("--json", "as_json", is_flag=True, help="Print it as one JSON object.")
@click.option("--out", metavar="FILE", help="Draw it, as .html, .png or .svg.")
@click.option("--event", metavar="JSON", help="Show the evidence for this one event instead.")
def command(path: str, as_json: bool, out: str | None, event: str | None) -> None:
    """Show what a model has learned.

    MODEL is a saved model, or a state folder.
    """
    from pathlib import Path

    from streamnb.errors import SettingsError
    from streamnb.estimators.kinds import load
    from streamnb.estimators.model import as_json as plain

    from .description import description_text, features_of

    model = load(path)
    features = None if event is None else features_of(event, model)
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
