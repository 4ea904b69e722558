"""A run's summary as text."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from streamnb.metrics import has_a_rare_class
from streamnb.text import listed, percent, table

_MOST_CLASSES = 20
_MOST_DRIFTS = 5


def summary_text(summary: Mapping[str, Any]) -> str:
    return "\n\n".join(filter(None, _paragraphs(summary)))


def _paragraphs(summary: Mapping[str, Any]) -> Iterator[str]:
    yield (
        f"{summary['rows']:,} rows in {summary['seconds']:.1f} s with the {summary['model']} model: "
        f"{summary['labelled']:,} labelled, {summary['rejected']:,} rejected"
        + (" (stopped before the end)" if summary["stopped_early"] else "")
    )
    if has_a_rare_class(summary):
        yield from _ranking(summary)
    if summary["accuracy"] is not None:
        kappa = "-" if summary["kappa"] is None else f"{summary['kappa']:.3f}"
        yield table([
            ("Accuracy", percent(summary["accuracy"])),
            ("  always the majority class", percent(summary["baselines"]["majority"])),
            ("  always the last label", percent(summary["baselines"]["no_change"])),
            ("Kappa", kappa),
            ("Log loss", f"{summary['log_loss']:.4f}"),
        ])  # fmt: skip
        classes = sorted(summary["classes"].items(), key=lambda pair: -pair[1]["rows"])
        rows = [
            (n, f"{c['rows']:,}", percent(c["precision"]), percent(c["recall"])) for n, c in classes
        ]
        more = f"\nand {len(rows) - _MOST_CLASSES:,} more; --json has all" * (
            len(rows) > _MOST_CLASSES
        )
        yield table([("Class", "Rows", "Precision", "Recall"), *rows[:_MOST_CLASSES]]) + more
    if not has_a_rare_class(summary):
        yield from islice(_ranking(summary), 1)
    if changes := summary["input_changes"][-_MOST_DRIFTS:]:
        told = [
            (f"{change['row']:,}", f"{change['column']} {change['change']}") for change in changes
        ]
        yield table([("Row", "Change in the input"), *told], left=2)
    if drifts := summary["drifts"][-_MOST_DRIFTS:]:
        events = [
            (f"{d['row']:,}", percent(d["error_before"]), percent(d["error_after"])) for d in drifts
        ]
        earlier = summary["drift_count"] - len(drifts)
        more = f"\nand {earlier:,} earlier; --json has more" if earlier else ""
        yield table([("Drift at row", "Error before", "Error after"), *events], left=0) + more
    yield "\n".join(column_lines(summary["column_types"]))
    yield "\n".join(_notes(summary))


def _ranking(summary: Mapping[str, Any]) -> Iterator[str]:
    if summary["average_precision"] is not None:
        yield table([
            (f"Average precision for class {summary['positive_class']}", percent(summary["average_precision"])),
            ("ROC AUC", f"{summary['roc_auc']:.4f}"),
            ("Alerts", f"{summary['alerts'] or 0:,}"),
        ])  # fmt: skip
        rows = [
            (
                f"{row['threshold']:g}",
                f"{row['flagged']:,}",
                percent(row["precision"]),
                percent(row["recall"]),
            )
            for row in summary["thresholds"]
        ]
        yield table([("Threshold", "Flagged", "Precision", "Recall"), *rows])


def column_lines(types: Mapping[str, str]) -> Iterator[str]:
    for kind in dict.fromkeys(types.values()):
        yield f"{kind.title()} columns: {listed([name for name, its in types.items() if its == kind])}"


def _notes(summary: Mapping[str, Any]) -> Iterator[str]:
    if summary["unanswered"] > 1:
        yield f"Rows scored before anything was learned, and so not judged: {summary['unanswered']:,}"
    if summary["untaught"]:
        yield f"Labels that taught nothing, as learning was paused: {summary['untaught']:,}"
    if summary.get("history"):
        yield f"Ids with a history: {listed(summary['history'])}"
    if summary.get("ids_dropped"):
        yield f"Quiet ids whose history was dropped (model.max_megabytes): {summary['ids_dropped']:,}"
    if words := summary["words_in_numeric_columns"]:
        where = [f"{count:,} in {name}" for name, count in words.items()]
        yield f"Words in numeric columns, taken as categories: {listed(where)}"
    if summary["keys_expired"]:
        yield f"Keys that expired (model.max_keys): {summary['keys_expired']:,}"
    if summary.get("values_dropped"):
        yield f"Rare values dropped (model.max_values, model.max_megabytes): {summary['values_dropped']:,}"
    if summary.get("columns_dropped"):
        yield f"Columns dropped to make room (model.max_megabytes): {summary['columns_dropped']:,}"
    counts = {name: n for name, n in summary.get("labels", {}).items() if n and type(n) is int}
    if counts:
        parts = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())
        yield f"Late labels: {parts}; join rate {percent(summary['labels']['join_rate'])}"
