"""Groups an experiment's results by task and by model, and ranks the models."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .design import title_of

Result = Mapping[str, Any]
Task = tuple[str, int]  # a stream and a delay


class Standing(NamedTuple):
    title: str
    rank: float  # the mean over tasks
    accuracy: float
    spread: float | None  # the standard deviation over seeds
    tasks: int


def mean_of(runs: Iterable[Result], name: str) -> float | None:
    values = [run[name] for run in runs if run[name] is not None]
    return float(np.mean(values)) if values else None


def by_task(results: Iterable[Result]) -> dict[Task, dict[str, list[Result]]]:
    """Each task's finished runs by model, the most accurate first."""
    tasks: dict[Task, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for run in results:
        if not run.get("error"):
            tasks[run["stream"], run["delay"]][title_of(run["model"], run["parameters"])].append(
                run
            )
    return {
        task: dict(sorted(models.items(), key=lambda pair: -(mean_of(pair[1], "accuracy") or 0)))
        for task, models in tasks.items()
    }


def ranking(results: Iterable[Result]) -> list[Standing]:
    ranks, by_seed = defaultdict(list), defaultdict[str, Any](lambda: defaultdict(list))
    for models in by_task(results).values():
        means = np.array([mean_of(runs, "accuracy") for runs in models.values()])
        for (title, runs), mean in zip(models.items(), means, strict=True):
            ranks[title].append((means > mean).sum() + ((means == mean).sum() + 1) / 2)
            for run in runs:
                by_seed[title][run["seed"]].append(run["accuracy"])
    standings = []
    for title, places in ranks.items():
        seeds = [np.mean(accuracies) for accuracies in by_seed[title].values()]
        spread = float(np.std(seeds, ddof=1)) if len(seeds) > 1 else None
        standings.append(
            Standing(title, float(np.mean(places)), float(np.mean(seeds)), spread, len(places))
        )
    return sorted(standings, key=lambda standing: (standing.rank, -standing.accuracy))


def ranking_rows(standings: list[Standing]) -> list[list[str]]:
    """With a heading row."""
    most = max((standing.tasks for standing in standings), default=0)
    rows = [["Model", "Mean rank", "Accuracy", "Spread over seeds"]]
    for title, rank, accuracy, spread, tasks in standings:
        name = title + (f" (on {tasks} of {most})" if tasks < most else "")
        rows.append(
            [name, f"{rank:.2f}", f"{accuracy:.2%}", "-" if spread is None else f"± {spread:.2%}"]
        )
    return rows
