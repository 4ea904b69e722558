"""The flags that several commands share. Each is the short form of a setting."""

import signal
import threading
from collections.abc import Callable
from typing import Any

import click

from streamnb.errors import SettingsError
lazy from streamnb.config import Settings, load_settings, parse_value

lazy from .messages import log_to_stderr

Decorator = Callable[[Any], Any]


def _option(name: str, metavar: str, help: str, multiple: bool = False) -> Decorator:
    return click.option(name, metavar=metavar, help=help, multiple=multiple)


def _all(*options: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


reading = _all(
    _option("--label", "COLUMN", "The column to predict, or first or last. [default: label]"),
    _option("--id", "COLUMN", "Identifies the event. Never a feature."),
    _option("--time", "COLUMN", "When the event happened."),
    _option("--weight", "COLUMN", "How many rows each row counts as."),
    _option("--ignore", "COLUMNS", "Leave these columns out.", multiple=True),
    click.option("--no-header", is_flag=True, help="The first row is data; columns are 1, 2, 3..."),
)
configuring = _all(
    _option("--config", "FILE", "Settings in TOML."),
    _option("--set", "SECTION.KEY=VALUE", "Change one setting. Repeat it for more.", multiple=True),
)
writing = _all(
    _option("--out", "PATH|-|kafka://…", "Where records go: .jsonl, .csv, .tsv or .parquet."),
    _option("--probability", "CLASS", "Give this class's probability a field of its own."),
    _option("--threshold", "CLASS=P", "Predict this class when its probability reaches P."),
    _option("--budget", "1%|200/d", "Predict the --probability class for this share or rate."),
    _option("--keep", "COLUMNS", "Put these columns in each record.", multiple=True),
    _option("--reasons", "N", "Give up to N reasons with each prediction of that class."),
    click.option("--json", "as_json", is_flag=True, help="Print the summary as one JSON object."),
)
typing = _all(
    _option(
        "--categorical", "COLUMNS", "Treat as categories, whatever they look like.", multiple=True
    ),
    _option("--text", "COLUMNS", "Treat as free text, whatever they look like.", multiple=True),
)
learning = _all(
    _option("--model", "nb|id3|ensemble|belief", "The kind of model. [default: ensemble]"),
    _option("--key", "COLUMN", "One belief, or one naive Bayes model, per value of this column."),
    typing,
    _option(
        "--history",
        "COLUMNS",
        "The ids that get a history, or none. [default: by evidence]",
        multiple=True,
    ),
    _option("--labels", "SOURCE", "A second source, of late labels. Needs --id."),
    _option("--delay", "N|2d", "Learn each label N rows late or, with --time, a duration late."),
    _option("--load", "MODEL", "Start from a saved model."),
    _option("--save", "MODEL", "Save the model at the end."),
    _option("--state", "DIR", "Keep checkpoints here, and carry on from them."),
)


def settings_from(flags: dict[str, Any], timed: bool = False) -> Settings:
    if flags.pop("no_header", False):
        flags["header"] = False
    if threshold := flags.pop("threshold", None):
        label, equals, bar = threshold.rpartition("=")
        if not equals:
            raise SettingsError("--threshold takes a class and a probability, as in fraud=0.2")
        flags["threshold"] = {label: parse_value(bar)}
    settings = load_settings(flags.pop("config", None), flags.pop("set", ()), flags)
    log_to_stderr(settings.log.format, timed, settings.secrets())
    return settings


def stop_on_signals() -> threading.Event:
    """The first signal lets the batch finish. A second one ends the process at once."""
    stopping = threading.Event()

    def handle(number: int, _: Any) -> None:
        signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=stopping.set).start()  # the interrupted code may hold its lock

    signal.signal(signal.SIGTERM, handle)
    signal.signal(signal.SIGINT, handle)
    return stopping
