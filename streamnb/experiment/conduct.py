"""Carries out an experiment's runs on all cores, and writes what they found."""

import hashlib
import json
import logging
import os
import platform
from collections.abc import Callable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import joblib
import polars as pl

from streamnb import __version__
from streamnb.config import Settings, delay_in_ticks
from streamnb.errors import SettingsError
from streamnb.features.values import text_of
from streamnb.kernels.shapes import Array
from streamnb_connectors.file_sinks import spreadsheet_safe
from streamnb_connectors.files import expand
from streamnb_connectors.source import Source

from . import scores
from .design import Run, runs_of
from .learners import baseline, evaluate
from .streams import Stream, load_stream
lazy from .report import report

log = logging.getLogger("streamnb")

Result = dict[str, Any]
_FILES = ("results.csv", "curves.csv", "settings.json", "report.html")
_RUN = {
    "stream": pl.String,
    "model": pl.String,
    "parameters": pl.String,
    "seed": pl.Int64,
    "delay": pl.Int64,
}
_METRICS = dict.fromkeys(scores.METRICS, pl.Float64)
_COLUMNS = {
    "rows": pl.Int64,
    **_METRICS,
    "positive_class": pl.String,
    "positive_share": pl.Float64,
    "rows_per_second": pl.Float64,
}
_COLUMNS |= {"model_bytes": pl.Int64, "error": pl.String}


def _versions() -> dict[str, str]:
    others = {name: metadata.version(name) for name in ("river", "numba", "numpy", "polars")}
    return {"streamnb": __version__, "python": platform.python_version(), **others}


def conduct(
    settings: Settings, own_sources: Mapping[str, Source], progress: Callable[[int, int], None]
) -> pl.DataFrame:
    """Returns a row for each run. A folder that has finished runs of the same kind keeps them."""
    design, names = settings.experiment, [*settings.source.path, *own_sources]
    if not names:
        raise SettingsError("name at least one SOURCE")
    out, runs = Path(design.out) if design.out else None, runs_of(names, design)
    if out and {(out / name).resolve() for name in _FILES} & {
        p.resolve() for n in names for p in expand(n)
    }:
        raise SettingsError(f"--out {out} would overwrite an input; choose another folder")
    for delay in design.delays:
        delay_in_ticks(delay, settings.columns.time is not None)
    streams: dict[tuple[str, int], Stream] = {}
    for name in dict.fromkeys(names):
        for seed in design.seeds:
            same = None if name.startswith("synth:") else streams.get((name, design.seeds[0]))
            streams[name, seed] = same or load_stream(name, settings, seed, own_sources.get(name))
    digests, versions = {key: stream.digest() for key, stream in streams.items()}, _versions()
    files: dict[Run, Path] = {}
    if out:
        (out / "runs").mkdir(parents=True, exist_ok=True)
        for run in runs:
            facts = json.dumps(
                [
                    run,
                    digests[run.stream, run.seed],
                    design.window,
                    versions,
                    settings.output.probability,
                ]
            )
            files[run] = out / "runs" / f"{hashlib.sha256(facts.encode()).hexdigest()[:20]}.json"
    results = {run: json.loads(file.read_text()) for run, file in files.items() if file.exists()}
    if results:
        log.info("%d of %d runs are done already.", len(results), len(runs))
    # The slowest first, so that no core is left with one at the end.
    waiting = sorted(
        set(runs) - results.keys(), key=lambda run: (not run.model.startswith("river:"), run)
    )
    tasks = (
        joblib.delayed(_attempt)(run, streams[run.stream, run.seed], design.window)
        for run in waiting
    )
    # Our kernels let go of the interpreter lock, so only River's models need processes.
    backend = "loky" if any(run.model.startswith("river:") for run in waiting) else "threading"
    progress(len(results), len(runs))
    for run, result in joblib.Parallel(
        design.jobs or -1, backend, return_as="generator_unordered", batch_size=1, max_nbytes=None
    )(tasks):
        results[run] = result
        if "error" in result:
            log.warning("%s on %s failed: %s", run.model, run.stream, result["error"])
        elif out:
            (partial := files[run].with_suffix(".partial")).write_text(json.dumps(result))
            os.replace(partial, files[run])
        progress(len(results), len(runs))
    ordered = [run._asdict() | results[run] for run in runs]
    table = _table([{name: row.get(name) for name in _RUN | _COLUMNS} for row in ordered], _COLUMNS)
    if out:
        record = {
            "settings": settings.shown(),
            "experiment": design.as_dict(),
            "versions": versions,
        }
        record["streams"] = {
            f"{name}, seed {seed}": digest for (name, seed), digest in digests.items()
        }
        _write(
            out, table, ordered, {name: streams[name, design.seeds[0]] for name in names}, record
        )
    return table


def _window(truth: Array, positive: int | None) -> int:
    """A twentieth of the stream, but long enough to hold some of a rare class."""
    enough = 0 if positive is None else int(50 / (truth == positive).mean())
    return max(min(max(len(truth) // 20, 100), 1000), min(enough, len(truth) // 5))


def _table(rows: list[Result], columns: Mapping[str, Any]) -> pl.DataFrame:
    """The delays are numbers of rows, unless one of them is a duration."""
    as_text = any(isinstance(row["delay"], str) for row in rows)
    rows = [row | {"delay": str(row["delay"])} for row in rows] if as_text else rows
    return pl.DataFrame(rows, {**_RUN, **({"delay": pl.String} if as_text else {}), **columns})


def _attempt(run: Run, stream: Stream, window: int | None) -> tuple[Run, Result]:
    truth, positive = stream.truth, stream.positive
    try:
        predicted, probabilities, seconds, size = evaluate(
            stream, run.model, json.loads(run.parameters), run.seed, run.delay
        )
        judged = truth, predicted, probabilities, baseline(stream, "no-change", run.delay).predicted
        result: Result = scores.measure(*judged, positive) | scores.details(*judged[:3])
        result["curve"] = scores.curve(*judged, positive, window or _window(truth, positive))
    except Exception as error:  # one failing run must not spoil the rest
        return run, {"error": f"{type(error).__name__}: {error}"}
    result["positive_class"] = None if positive is None else text_of(stream.labels[positive])
    return run, result | {
        "positive_share": None if positive is None else float((truth == positive).mean()),
        "rows": len(truth),
        "rows_per_second": seconds and len(truth) / seconds,
        "model_bytes": size,
    }


def _write(
    out: Path,
    table: pl.DataFrame,
    results: list[Result],
    streams: Mapping[str, Stream],
    record: dict[str, Any],
) -> None:
    points = [
        {name: run[name] for name in _RUN} | point
        for run in results
        for point in run.get("curve", ())
    ]
    curves = _table(points, {"row": pl.Int64} | _METRICS)
    for name, frame in {"results.csv": table, "curves.csv": curves}.items():
        pl.DataFrame(list(map(spreadsheet_safe, frame))).write_csv(out / name)
    (out / "settings.json").write_text(json.dumps(record, indent=2, default=str))
    (out / "report.html").write_text(report(results, streams, record), "utf-8")
