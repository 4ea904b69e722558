"""The command line: a thin module per command, whose heavy imports are lazy."""

import gc
import importlib
import logging
import os
import sys
from typing import Any

import click

from streamnb import __version__
from streamnb.errors import FAILURES, WRONG_USAGE

from .messages import log_to_stderr

COMMANDS = (
    "run",
    "serve",
    "predict",
    "inspect",
    "belief",
    "experiment",
    "merge",
    "init",
    "check",
    "rollback",
    "compile",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"streamnb.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # `| head` has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(1)
        except (*FAILURES, MemoryError) as error:
            message = str(error) or "out of memory"
            if isinstance(error, OSError) and error.filename:
                message = f"{error.filename}: {error.strerror}"
            logging.getLogger("streamnb").error("%s", message)
            ctx.exit(2 if isinstance(error, WRONG_USAGE) else 1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="streamnb")
def cli() -> None:
    """Score each event of a stream, then learn from it.

    Try: streamnb run river:Shuttle
    """
    log_to_stderr()


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # never used, and its idle threads spin
    gc.set_threshold(100_000, 50, 100)  # imports and batches make many objects, but few cycles
    # Freeing one large block teaches glibc to reuse such blocks, and not fault each batch in anew.
    bytes(30 << 20)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        cli()
    finally:
        gc.freeze()  # spares the exit a last walk over all of them
