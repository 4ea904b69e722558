import click

lazy from streamnb.runner.compiling import compile_everything


@click.command("compile")
def command() -> None:
    """Compile every model now, so that later starts are quick."""
    compile_everything()
    print("Every model is compiled for this machine.")
