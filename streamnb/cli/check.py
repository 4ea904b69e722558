import json

import click

lazy from streamnb.runner.preview import check

lazy from .options import settings_from


@click.command("check")
@click.argument("config")
def command(config: str) -> None:
    """Validate a config, and show the settings that it amounts to.

    It looks at the first rows of a file source, but starts nothing and writes nothing.
    """
    settings = settings_from({"config": config})
    notes = check(settings)
    for name, value in settings.shown().items():
        print(f"{name} = {json.dumps(value, ensure_ascii=False, default=str)}")
    print(*notes, f"{config} is valid.", sep="\n")
