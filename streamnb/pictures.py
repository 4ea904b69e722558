"""What every picture shares: the style, and the ways to show and save it."""

import contextlib
import functools
import html
import io
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from rich.cells import cell_len, set_cell_size

from streamnb.errors import SettingsError

COLOURS = ("#1f6fd0", "#d97706", "#15915a", "#c62f3e", "#7c4dbe", "#0e9aa7", "#b5651d", "#d1569b")
GREY = "#7b8694"
_WIDE_FONTS = (
    "Noto Sans CJK JP",
    "Noto Sans CJK SC",
    "PingFang SC",
    "Microsoft YaHei",
    "Arial Unicode MS",
)
_PAGE_STYLE = """
body { margin: 0 auto; max-width: 1150px; padding: 16px 24px; font: 15px/1.45 system-ui, sans-serif; color: #1c2430; }
h2 { margin-top: 36px; border-top: 1px solid #dde2e8; padding-top: 16px; overflow-wrap: anywhere; }
svg { display: block; max-width: 100%; height: auto; margin: 12px 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 13px; }
th, td { padding: 4px 9px; text-align: right; border-bottom: 1px solid #dde2e8; }
th:first-child, td:first-child { text-align: left; }
td:not(:first-child) { white-space: nowrap; }
pre { white-space: pre-wrap; font-size: 13px; }
"""


@functools.cache
def _style() -> dict[str, Any]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return {
        "font.family": [
            "DejaVu Sans",
            *(name for name in _WIDE_FONTS if name in installed),
            "sans-serif",
        ],
        "font.size": 9,
        "text.parse_math": False,  # a `$` in a name is text
        "svg.fonttype": "none",  # the viewer's fonts draw it, so any script shows
        "svg.hashsalt": "streamnb",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": 10,
        "axes.titlelocation": "left",
        "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
        "legend.frameon": False,
        "figure.constrained_layout.use": True,
    }


@contextlib.contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(_style()), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class Picture:
    """It shows inline in a notebook. `figure` is the matplotlib figure."""

    def __init__(self, draw: Callable[..., None], *data: Any) -> None:
        with _styled():
            self.figure = Figure()
            draw(self.figure, *data)

    def svg(self) -> str:
        with _styled():
            no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            self.figure.savefig(text := io.StringIO(), format="svg", metadata=no_metadata)
        return "<svg" + text.getvalue().partition("<svg")[2]

    def _repr_svg_(self) -> str:
        return self.svg()

    def save(self, path: str | os.PathLike[str], text: str = "") -> None:
        """As HTML, SVG or PNG, by the path's extension. HTML has `text` below the picture."""
        file, form = Path(path), Path(path).suffix.lower()
        if form == ".png":
            with _styled():
                self.figure.savefig(file, dpi=130)
        elif form == ".svg":
            file.write_text(self.svg(), "utf-8")
        elif form in (".html", ".htm"):
            file.write_text(
                page("streamnb", f"{self.svg()}<pre>{html.escape(text)}</pre>"), "utf-8"
            )
        else:
            raise SettingsError(
                f"a picture's name must end in .html, .png or .svg, not {file.name}"
            )


def page(title: str, body: str) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><link rel="icon" href="data:,">'
        f'<meta name="viewport" content="width=device-width"><title>{html.escape(title)}</title>'
        f"<style>{_PAGE_STYLE}</style>{body}</html>"
    )


def short(name: Any, width: int = 24) -> str:
    """A name on one line, cut in the middle, as long names tend to differ at their ends."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    if cell_len(text) <= width:
        return text
    half = (width - 1) // 2
    return f"{set_cell_size(text, width - 1 - half)}…{set_cell_size(text[::-1], half)[::-1]}"


def distinct_short(names: Iterable[Any], width: int) -> list[str]:
    """Shortened names, numbered where two would otherwise look the same."""
    cut = [short(name, width) for name in names]
    return [
        f"{name} #{cut[:at].count(name) + 1}" if cut.count(name) > 1 else name
        for at, name in enumerate(cut)
    ]


def bars(
    axes: Any,
    values: Mapping[str, float],
    title: str,
    form: str = "{:.2f}",
    most: int = 20,
    width: int = 40,
) -> None:
    """Named bars, top to bottom in the order given."""
    shown = list(values.items())[:most]
    drawn = axes.barh(
        range(len(shown)), [v for _, v in shown], color=[COLOURS[v < 0] for _, v in shown]
    )
    axes.bar_label(drawn, [form.format(value) for _, value in shown], padding=3)
    axes.set_yticks(range(len(shown)), distinct_short([name for name, _ in shown], width))
    axes.set_title(
        title + (f" (the first {most} of {len(values):,})" if len(values) > most else "")
    )
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.use_sticky_edges = False
    axes.margins(x=0.16, y=0.02)
    axes.invert_yaxis()
    axes.xaxis.set_visible(False)
    axes.spines[["bottom", "left"]].set_visible(False)


def heat(axes: Any, shares: Any, rows: list[str], columns: list[str], texts: Any = None) -> None:
    """A grid of shares from 0 to 1. The cells have their `texts` while there is room."""
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, rasterized=len(rows) * len(columns) > 400)
    axes.invert_yaxis()
    for names, set_ticks in (rows, axes.set_yticks), (columns, axes.set_xticks):
        step = 1 + (len(names) - 1) // 45
        places = [at + 0.5 for at in range(0, len(names), step)]
        set_ticks(
            places,
            distinct_short(names[::step], 20),
            fontsize=9 if len(names) < 15 else 6.5,
        )
    if sum(min(len(name), 16) + 2 for name in columns) > 36:
        axes.tick_params(axis="x", rotation=90)
    for row, line in enumerate(
        texts if texts is not None and max(len(rows), len(columns)) <= 10 else ()
    ):
        for column, text in enumerate(line):
            colour = "white" if shares[row][column] > 0.6 else "black"
            axes.text(
                column + 0.5, row + 0.5, text, ha="center", va="center", color=colour, fontsize=7.5
            )


def draw_nothing(figure: Figure) -> None:
    figure.set_size_inches(5, 0.6)
    figure.text(0.02, 0.4, "This model has learned nothing yet.")


def draw_evidence(figure: Figure, explanation: Mapping[str, Any]) -> None:
    ranked = dict(sorted(explanation["probabilities"].items(), key=lambda pair: -pair[1]))
    best, second = (*ranked, *ranked)[:2]
    parts = dict(explanation.get("evidence", {}))
    if "prior" in explanation:
        parts["(the prior)"] = explanation["prior"]
    for name in explanation.keys() & {"before", "likelihoods"}:
        parts[name] = {label: math.log(max(p, 1e-300)) for label, p in explanation[name].items()}
    odds = {name: logs[best] - logs[second] for name, logs in parts.items()}
    figure.set_size_inches(13, 1.2 + 0.26 * max(min(len(odds), 20), min(len(ranked), 8)))
    left, right = figure.subplots(1, 2, width_ratios=[1, 2])
    bars(left, ranked, "Probability", "{:.1%}", most=8)
    title = f"Log odds for {short(best, 16)} against {short(second, 16)}"
    bars(
        right,
        dict(sorted(odds.items(), key=lambda pair: -abs(pair[1]))),
        title,
        "{:+.2f}",
        width=80,
    )
