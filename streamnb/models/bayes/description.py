"""What naive Bayes has learned, as text."""

from collections.abc import Iterator, Mapping
from typing import Any

from streamnb.text import printable, table


def paragraphs(described: Mapping[str, Any]) -> Iterator[str]:
    yield from _classes(described.get("classes", {}), "")
    if "keys" in described:
        yield f"{described['keys']:,} keys are held, and {described['keys_expired']:,} have expired. The latest:"
        for key, classes in list(described["latest_keys"].items())[:5]:
            yield from _classes(classes, f"{described['settings']['key']} {key}, ")


def _classes(classes: Mapping[str, Any], prefix: str) -> Iterator[str]:
    for label, facts in classes.items():
        rows = [(f"  {name}", _feature(feature)) for name, feature in facts["features"].items()]
        title = printable(
            f"{prefix}class {label}: weight {facts['weight']:,.6g} ({facts['share']:.1%})"
        )
        yield "\n".join(filter(None, [title[0].upper() + title[1:], table(rows, left=2)]))


def _feature(feature: Mapping[str, Any]) -> str:
    parts = (
        [f"mean {feature['mean']:.6g}, variance {feature['variance']:.6g}"]
        if "mean" in feature
        else []
    )
    if shares := [
        f"{value} {share:.1f}%" for value, share in feature.get("percent", {}).items() if share
    ]:
        parts.append(", ".join(shares[:6]) + (", …" if len(shares) > 6 else ""))
    return "; ".join(parts)
