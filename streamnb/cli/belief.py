import json
from typing import Any

import click

from streamnb.errors import EventError, SettingsError
lazy from streamnb.models.beliefs.belief import Belief
lazy from streamnb.models.beliefs.picture import belief_picture
lazy from streamnb.text import table

_RESULTS = {
    "pos": "pos",
    "+": "pos",
    "positive": "pos",
    "neg": "neg",
    "-": "neg",
    "negative": "neg",
}
_PROBABILITY = click.FloatRange(0, 1)


@click.command("belief")
@click.option("--prior", type=_PROBABILITY, required=True, help="P(condition), before any test.")
@click.option("--sensitivity", type=_PROBABILITY, required=True, help="P(pos | condition).")
@click.option("--specificity", type=_PROBABILITY, required=True, help="P(neg | no condition).")
@click.option("--json", "as_json", is_flag=True, help="Print it as one JSON object.")
@click.option(
    "--plot", "--out", "plot", metavar="FILE", help="Draw the path, as .html, .png or .svg."
)
@click.argument("results", nargs=-1, required=True, metavar="RESULT...")
def command(
    prior: float,
    sensitivity: float,
    specificity: float,
    as_json: bool,
    plot: str | None,
    results: tuple[str, ...],
) -> None:
    """The probability of a condition after each test result.

    Each RESULT is pos or neg. Each posterior is the next prior.
    """
    likelihoods = {
        "pos": {"yes": sensitivity, "no": 1 - specificity},
        "neg": {"yes": 1 - sensitivity, "no": specificity},
    }
    belief = Belief({"yes": prior, "no": 1 - prior})
    steps: list[dict[str, Any]] = []
    for number, typed in enumerate(results, 1):
        if (result := _RESULTS.get(typed.lower())) is None:
            raise SettingsError(f"result {number} is {typed!r}; each must be pos or neg")
        try:
            chance = belief.update(likelihoods[result])
        except EventError as error:
            raise SettingsError(f"result {number} ({result}): {error}") from error
        steps.append({"result": result, "chance": chance, "probability": belief.posterior["yes"]})
    if plot:
        belief_picture(
            [s["result"] for s in steps], [prior, *(s["probability"] for s in steps)]
        ).save(plot)
    if as_json:
        print(json.dumps({"prior": prior, "steps": steps, "posterior": belief.posterior["yes"]}))
    else:
        rows = [(f"{s['result']}", f"{s['chance']:.6f}", f"{s['probability']:.6f}") for s in steps]
        print(table([("Result", "Its chance", "Probability after"), *rows]))
