"""The tree as text."""

from collections.abc import Iterator, Mapping
from typing import Any

from streamnb.text import percent, printable, table


def paragraphs(described: Mapping[str, Any]) -> Iterator[str]:
    validation = described["validation"]
    if validation["weight"]:
        yield table([
            ("", "Nodes", "Validation error"),
            ("Before pruning", f"{described['nodes_before_pruning']:,}", percent(validation["error_before_pruning"])),
            ("After pruning", f"{described['nodes']:,}", percent(validation["error_after_pruning"])),
        ])  # fmt: skip
    yield "\n".join(map(printable, rules(described["root"])))


def rules(root: dict[str, Any]) -> list[str]:
    if not root["counts"]:
        return []
    return list(_rules(root, "")) if root["children"] else [f"always: {_verdict(root)}"]


def _rules(node: dict[str, Any], indent: str) -> Iterator[str]:
    for child in node["children"]:
        condition = f"{indent}{node['feature']} {child['branch']}"
        yield condition if child["children"] else f"{condition}: {_verdict(child)}"
        yield from _rules(child, indent + "|   ")


def _verdict(node: dict[str, Any]) -> str:
    counts = node["counts"]
    label = max(counts, key=counts.get)
    return f"{label} ({counts[label]:g} of {sum(counts.values()):g})"
