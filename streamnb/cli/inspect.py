import json

import click


@click.command("inspect")
@click.argument("path", metavar="MODEL")
@click.option("--json", "as_json", is_flag=True, help="Print it as one JSON object.")
def command(path: str, as_json: bool) -> None:
    """Show what a model has learned.

    MODEL is a saved model, or a state folder.
    """
    from streamnb.estimators.kinds import load

    from .description import description_text

    model = load(path)
    print(json.dumps(model.describe()) if as_json else description_text(model))
