"""Groups an experiment's results by task and by model, and ranks the models."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamnb.metrics import RARE

from .design import title_of

Result = Mapping[str, Any]
Task = tuple[str, int | str]  # a stream and a delay


class Standing(NamedTuple):
    title: str
    rank: float  # the mean over tasks
    score: float  # by the `lead` metric
    spread: float | None  # the standard deviation over seeds
    tasks: int
    lead: str


def lead_of(results: Iterable[Result]) -> str:
    """The metric to go by: accuracy says little where one class is rare."""
    shares = [run["positive_share"] for run in results if not run.get("error")]
    is_rare = shares and all(share is not None and share < RARE for share in shares)
    return "average_precision" if is_rare else "accuracy"


def heading_of(metric: str) -> str:
    return metric.replace("_", " ").capitalize()


def score_of(runs: Iterable[Result], lead: str) -> float:
    """A model without probabilities ranks no better than chance."""
    return float(
        np.mean([run["positive_share"] if run[lead] is None else run[lead] for run in runs])
    )


def mean_of(runs: Iterable[Result], name: str) -> float | None:
    values = [run[name] for run in runs if run[name] is not None]
    return float(np.mean(values)) if values else None


def by_task(results: Iterable[Result]) -> dict[Task, dict[str, list[Result]]]:
    """Each task's finished runs by model, the best first."""
    tasks: dict[Task, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for run in results:
        if not run.get("error"):
            tasks[run["stream"], run["delay"]][title_of(run["model"], run["parameters"])].append(
                run
            )
    return {
        task: dict(sorted(models.items(), key=lambda pair: -score_of(pair[1], lead_of(pair[1]))))
        for task, models in tasks.items()
    }


def ranking(results: Sequence[Result]) -> list[Standing]:
    lead = lead_of(results)
    ranks, by_seed = defaultdict(list), defaultdict[str, Any](lambda: defaultdict(list))
    for models in by_task(results).values():
        means = np.array([score_of(runs, lead_of(runs)) for runs in models.values()])
        for (title, runs), mean in zip(models.items(), means, strict=True):
            ranks[title].append((means > mean).sum() + ((means == mean).sum() + 1) / 2)
            for run in runs:
                by_seed[title][run["seed"]].append(score_of([run], lead))
    standings = []
    for title, places in ranks.items():
        seeds = [np.mean(accuracies) for accuracies in by_seed[title].values()]
        spread = float(np.std(seeds, ddof=1)) if len(seeds) > 1 else None
        standings.append(
            Standing(
                title, float(np.mean(places)), float(np.mean(seeds)), spread, len(places), lead
            )
        )
    return sorted(standings, key=lambda standing: (standing.rank, -standing.score))


def ranking_rows(standings: list[Standing]) -> list[list[str]]:
    """With a heading row."""
    most = max((standing.tasks for standing in standings), default=0)
    rows = [
        [
            "Model",
            "Mean rank",
            heading_of(standings[0].lead if standings else "accuracy"),
            "Spread over seeds",
        ]
    ]
    for title, rank, score, spread, tasks, _ in standings:
        name = title + (f" (on {tasks} of {most})" if tasks < most else "")
        rows.append(
            [name, f"{rank:.2f}", f"{score:.2%}", "-" if spread is None else f"± {spread:.2%}"]
        )
    return rows
