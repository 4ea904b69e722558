import json
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

from tests.support.streams import mixed, trained


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).findall(".//{*}text")]


def test_a_model_and_a_prediction_in_every_form(kind, command, here):
    stream = [
        ({"<x> $1$": x.get("x"), "颜色": x.get("colour")}, "男" if y == "a" else "女")
        for x, y in mixed(500)
    ]
    model = trained(kind(), stream)
    model.save("m.snb")
    for extra in (), ("--event", json.dumps({"<x> $1$": 1, "颜色": "green"})):
        for form in "png", "html", "svg":
            assert command("inspect", "m.snb", "--out", f"m.{form}", *extra).status == 0
        shown = " ".join(texts((here / "m.svg").read_text()))
        assert "<x> $1$" in shown
        assert "男" in shown or (kind.kind == "ensemble" and not extra)
        assert (here / "m.png").read_bytes().startswith(b"\x89PNG")
        assert "<x>" not in (here / "m.html").read_text()
    assert texts(model._repr_html_()) == texts(model.plot().svg())
    assert "nothing yet" in kind()._repr_html_()


@pytest.mark.filterwarnings("error:constrained_layout")
def test_many_classes_and_features_with_long_names(kind):
    draw, y = np.random.default_rng(0), np.arange(2000) % 40
    names = [f"a very long feature name that goes on and on {n}" for n in range(500)]
    model = kind()
    model.learn_many(
        pl.DataFrame(draw.normal(size=(2000, 500)) + draw.normal(size=(40, 500))[y], names), y
    )
    shown = texts(model.plot().svg())
    assert 20 < len(shown) < 400
    assert max(map(len, shown)) < 80


def test_a_beliefs_path(command, here):
    command(
        "belief",
        "--prior",
        0.008,
        "--sensitivity",
        0.98,
        "--specificity",
        0.98,
        "pos",
        "pos",
        "--plot",
        "b.svg",
    )
    assert {"0.80%", "28.32%", "95.09%"} <= set(texts((here / "b.svg").read_text()))
