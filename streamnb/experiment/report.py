"""`report.html`: one file, with no outside assets."""

import html
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter, PercentFormatter

from streamnb.features.values import text_of
from streamnb.pictures import COLOURS, GREY, Picture, distinct_short, heat, page, short

from .design import title_of
from .learners import BASELINES
from .ranking import Result, Standing, by_task, heading_of, lead_of, mean_of, ranking, ranking_rows
from .scores import METRICS
from .streams import Stream

Models = Mapping[str, list[Result]]
Styles = Mapping[str, dict[str, Any]]
_HEADINGS = {name: heading_of(name) for name in METRICS} | {"balanced_accuracy": "Balanced"}
_HEADINGS |= {"macro_f1": "Macro F1", "roc_auc": "ROC AUC", "average_precision": "Avg. precision"}
_MOST_MATRICES = 4


def report(
    results: Sequence[Result], streams: Mapping[str, Stream], record: Mapping[str, Any]
) -> str:
    return page("streamnb experiment", "\n".join(_sections(results, streams, record)))


def _table(rows: Sequence[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{line('th', rows[0])}{''.join(line('td', row) for row in rows[1:])}</table>"


def _sections(
    results: Sequence[Result], streams: Mapping[str, Stream], record: Mapping[str, Any]
) -> Iterator[str]:
    standings, tasks = ranking(results), by_task(results)
    learners = [standing.title for standing in standings if standing.title not in BASELINES]
    styles: dict[str, dict[str, Any]] = {
        title: {
            "color": COLOURS[at % len(COLOURS)],
            "linestyle": ["-", "-."][at // len(COLOURS) % 2],
        }
        for at, title in enumerate(learners)
    }
    styles |= {
        name: {"color": GREY, "linestyle": dashes}
        for name, dashes in zip(BASELINES, ("--", ":"), strict=True)
    }
    counts = {"model": len(learners), "stream": len(streams)}
    title = ", ".join(f"{n} {name}{'s' * (n != 1)}" for name, n in counts.items())
    yield f"<h1>Experiment: {title}</h1>"
    yield "<p>Each row was scored before it was learned. A row without a prediction counts as wrong.</p>"
    yield _table(ranking_rows(standings))
    yield Picture(_overview, standings, tasks, styles).svg()
    for (name, delay), models in tasks.items():
        stream, lead = streams[name], lead_of(next(iter(models.values())))
        late = f", labels {delay if isinstance(delay, str) else f'{delay:,} rows'} late"
        metrics = [lead, *(metric for metric in METRICS if metric != lead)]
        yield f"<h2>{html.escape(name + late * bool(delay))}</h2>"
        yield f"<p>{len(stream.truth):,} rows, {len(stream.labels):,} classes. Means over the seeds.</p>"
        yield _table(
            [
                ["Model", *map(_HEADINGS.__getitem__, metrics), "Rows a second", "Size"],
                *(_row(*model, metrics) for model in models.items()),
            ]
        )
        yield Picture(_curves, models, stream, styles).svg()
        matrices = {
            t: runs for t, runs in models.items() if t not in BASELINES and runs[0]["confusion"]
        }
        if matrices:
            yield Picture(_confusions, matrices, list(map(text_of, stream.labels))).svg()
    for run in results:
        if run.get("error"):
            failure = (
                f"{title_of(run['model'], run['parameters'])} on {run['stream']}: {run['error']}"
            )
            yield f"<p><strong>Failed:</strong> {html.escape(failure)}</p>"
    settings = json.dumps(record, indent=2, default=str, ensure_ascii=False)
    yield f"<h2>To repeat it</h2><pre>{html.escape(settings)}</pre>"


def _row(title: str, runs: list[Result], metrics: list[str]) -> list[str]:
    forms = dict.fromkeys(metrics, "{:.3f}".format) | {
        "accuracy": "{:.2%}".format,
        "average_precision": "{:.2%}".format,
        "rows_per_second": "{:,.0f}".format,
    }
    forms["model_bytes"] = EngFormatter("B", 0)  # type: ignore[assignment]
    return [
        title,
        *(
            "-" if (mean := mean_of(runs, name)) is None else form(mean)
            for name, form in forms.items()
        ),
    ]


def _overview(
    figure: Figure, standings: list[Standing], tasks: Mapping[Any, Models], styles: Styles
) -> None:
    figure.set_size_inches(11, max(3.2, 1 + 0.3 * len(standings)))
    ranks, speed = figure.subplots(1, 2)
    titles = distinct_short((standing.title for standing in standings), 40)
    lead = heading_of(standings[0].lead if standings else "accuracy")
    for at, standing in enumerate(standings):
        colour = styles[standing.title]["color"]
        ranks.errorbar(standing.score, at, xerr=standing.spread, fmt="o", color=colour, capsize=3)
        rates = [
            run["rows_per_second"]
            for models in tasks.values()
            for run in models.get(standing.title, ())
        ]
        if all(rates):
            point = np.exp(np.log(rates).mean()), standing.score
            speed.plot(*point, "o", color=colour, label=titles[at])
    if speed.lines:  # names beside the points would run into each other
        speed.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8, frameon=False)
    ranks.set_yticks(range(len(standings)), titles)
    ranks.set(
        title=f"Mean {lead.lower()}, with the spread over seeds", ylim=(len(standings) - 0.5, -0.5)
    )
    ranks.grid(axis="y", alpha=0.3)
    ranks.locator_params(axis="x", nbins=4)
    ranks.xaxis.set_major_formatter(PercentFormatter(1))
    speed.set(title=f"{lead} against speed", xlabel="rows a second", xscale="log")
    low, high = np.log10(speed.get_xlim())
    speed.set_xlim(10 ** np.floor(low), 10 ** np.ceil(high))
    speed.margins(y=0.15)
    speed.xaxis.set(major_formatter=EngFormatter(), minor_formatter=NullFormatter())
    speed.yaxis.set_major_formatter(PercentFormatter(1))


def _curves(figure: Figure, models: Models, stream: Stream, styles: Styles) -> None:
    figure.set_size_inches(11, 3.6 + 0.2 * (len(models) // 4))
    learning, calibration = figure.subplots(1, 2, width_ratios=[2.6, 1])
    calibration.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
    lead, labels = lead_of(next(iter(models.values()))), iter(distinct_short(models, 40))
    for title, runs in models.items():
        rows = [point["row"] for point in runs[0]["curve"]]
        accuracies = np.array([[point[lead] for point in run["curve"]] for run in runs], float)
        learning.plot(
            rows, accuracies.mean(axis=0), label=next(labels), linewidth=1.4, **styles[title]
        )
        if len(runs) > 1:
            band = accuracies.min(axis=0), accuracies.max(axis=0)
            learning.fill_between(
                rows, *band, color=styles[title]["color"], alpha=0.15, linewidth=0
            )
        if runs[0]["calibration"]:
            calibration.plot(
                *zip(*runs[0]["calibration"], strict=True), marker=".", **styles[title]
            )
    best, (first, *_) = next(iter(models.items()))
    if drifts := stream.drifts or first["drifts"]:
        label = "drift" if stream.drifts else f"drift found in {short(best)}'s errors"
        learning.plot(
            drifts,
            [0.02] * len(drifts),
            "^",
            color="black",
            transform=learning.get_xaxis_transform(),
            label=label,
        )
    learning.set(title=f"{heading_of(lead)} over a rolling window", xlabel="row")
    learning.yaxis.set_major_formatter(PercentFormatter(1, 0))
    calibration.set(
        title="Calibration", xlabel="probability given to the prediction", ylabel="share right"
    )
    figure.legend(loc="outside lower center", ncols=4 if len(models) > 5 else 6)


def _confusions(figure: Figure, models: Models, labels: list[str]) -> None:
    shown = list(models.items())[: _MOST_MATRICES if len(labels) <= 15 else 2]
    side = min(2 + 0.25 * len(labels), 11 / len(shown), 5.5)
    figure.set_size_inches(max(side * len(shown), 5), side + 0.2)
    figure.supxlabel("Predicted class across, true class down, in % of the true class", fontsize=9)
    titles = iter(distinct_short((title for title, _ in shown), 28))
    for axes, (_, runs) in zip(
        figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True
    ):
        counts = np.sum([run["confusion"] for run in runs], axis=0)
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        heat(
            axes,
            shares,
            labels,
            labels,
            [[f"{100 * s:.0f}" if s >= 0.005 else "" for s in row] for row in shares],
        )
        axes.set_title(next(titles))
