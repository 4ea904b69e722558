import base64
import json
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

import streamnb
from tests.support.processes import Daemon, until
from tests.support.streams import labelled, mixed, one_by_one, trained


@pytest.fixture(scope="module")
def daemon():
    with Daemon("--text", "note") as running:
        running.records = running.post("/learn", labelled(400))
        yield running


def test_http_gives_what_python_does(daemon):
    model = streamnb.Ensemble(text=["note"])
    assert [record["probabilities"] for record in daemon.records] == one_by_one(model, mixed(400))
    queries = labelled(30, seed=1)
    expected = [model.predict_proba_one(x) for x in queries]
    assert [record["probabilities"] for record in daemon.post("/predict", queries)] == expected
    for x, _ in mixed(30, seed=1):
        assert daemon.post("/predict", x) == daemon.post("/predict", [x])[0]
    why = daemon.post("/predict?explain=true", queries[0])["explanation"]
    assert why["evidence"] == model.explain_one(queries[0])["evidence"]


@pytest.mark.parametrize("flags", [(), ("--id", "id", "--ignore", "y"), ("--probability", "1")])
def test_lists_of_numbers_get_the_same_answers_as_any_other(flags):
    stream = [
        {"x": x.get("x"), "y": x.get("y"), "label": {"a": 1, "b": 'q"'}.get(y, y)}
        for x, y in mixed(300)
    ]
    odd = [True, None, "1.5", "word", [1], 10**30, 1e200]
    lists = [[{"y": 2, "x": -0.5}, {"x": 3}, {}], *([{"x": 1}, {"x": value}] for value in odd)]
    with Daemon(*flags) as daemon:
        for some in [e for e in stream if e["label"] != 'q"'], stream:
            daemon.post("/learn", some)
            for events in lists:
                general = daemon.post("/predict", [*events, {"unknown": "word"}])[:-1]
                assert daemon.post("/predict", events) == general


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/predict", b"oops", 400),
        ("/predict", b"", 400),
        ("/predict", b"7", 400),
        ("/learn", b"[" * 100_000, 400),
        ("/learn", b'{"a":' * 40 + b"1" + b"}" * 40, 400),
        ("/learn", [{}] * 10_001, 413),
        ("/learn", [{f"k{n}": 1} for n in range(5000)], 413),
        ("/learn", {"x": 1}, 422),
        ("/learn", {"x": 1e200, "label": "a"}, 422),
        ("/nowhere", None, 404),
    ],
    ids=range(10),
)
def test_refusals(daemon, path, body, status):
    answer = daemon.request(path, body)
    assert (answer[0], "error" in answer[1]) == (status, True)
    assert daemon.summary()["labelled"] == 400


def test_a_large_body_is_refused_before_it_is_sent(daemon):
    assert daemon.request("/learn", b"", {"Content-Length": str(1 << 30)})[0] == 413


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://other.example"}, {"Origin": "null"}, {"Host": "rebound.example:8000"}],
)
def test_other_sites_are_refused(daemon, headers):
    assert (
        daemon.request("/learn", {"x": 1, "label": "a"}, headers)[0]
        == daemon.request("/status", None, headers)[0]
        == 403
    )


def test_metrics_and_the_description(daemon):
    families = text_string_to_metric_families(daemon.request("/metrics")[1])
    samples = {sample.name: sample.value for family in families for sample in family.samples}
    assert (samples["streamnb_labelled_total"], samples["streamnb_healthy"]) == (400, 1)
    assert samples["streamnb_rolling_accuracy"] == daemon.summary()["accuracy"]
    paths = daemon.request("/openapi.json")[1]["paths"]
    assert all(
        daemon.request(path, [] if "post" in methods else None)[0] == 200
        for path, methods in paths.items()
    )


def test_a_token_guards_everything_and_is_never_shown(here):
    with Daemon(
        "--state", "state", "--set", "log.format=json", env={"STREAMNB_TOKEN": "hunter2"}
    ) as guarded:
        assert [guarded.request(path)[0] for path in ("/", "/status", "/metrics")] == [401] * 3
        assert guarded.request("/health") == (200, {"status": "ok"})
        assert (
            guarded.request("/learn", {"label": "a"}, {"Authorization": "Bearer hunter"})[0] == 401
        )
        assert (
            guarded.request("/learn", {"label": "a"}, {"Authorization": "Bearer hunter2"})[0] == 200
        )
        assert (
            guarded.request(
                "/", None, {"Authorization": f"Basic {base64.b64encode(b'me:hunter2').decode()}"}
            )[0]
            == 200
        )
        assert all(json.loads(line)["level"] for line in guarded.log.splitlines())
        guarded.stop()
        assert "hunter2" not in guarded.log
    assert not any(b"hunter2" in path.read_bytes() for path in (here / "state").iterdir())


def test_what_was_acknowledged_survives_a_kill(here):
    flags, stream = ("--model", "nb", "--id", "id", "--text", "note", "--state", "state"), mixed(60)
    with Daemon(*flags) as first:
        first.post("/learn", labelled(60)[:50])
        assert (
            first.post("/predict", {"id": 7, **stream[50][0], "label": "never learned"})["id"] == 7
        )
    with Daemon(*flags) as second:
        assert second.post("/learn", {"id": "7", "label": stream[50][1], "reason": "why"}) == {
            "id": "7",
            "accepted": True,
        }
    with Daemon(*flags) as third:
        expected = trained(streamnb.NaiveBayes(text=["note"]), stream[:51]).predict_proba_one(
            stream[55][0]
        )
        assert third.post("/predict", stream[55][0])["probabilities"] == expected


def test_the_clock_ends_a_wait(here):
    with Daemon(
        "--model", "nb", "--id", "id", "--set", "labels.wait=200ms", "--set", "labels.assume=ok"
    ) as waiting:
        waiting.post("/predict", {"id": 1, "x": 1})
        assert until(lambda: waiting.summary()["labels"]["assumed"] == 1)
        assert "only ever seen" in waiting.request("/health")[1]["warnings"][0]


def test_the_dashboard_shows_names_as_text(page):
    name = '<img src=x onerror="document.title=1">'
    with Daemon("--model", "nb") as shown:
        for _ in range(5):
            shown.post(
                "/learn",
                [{name: n % 2, "label": "<b>男</b>" if n % 2 else "女"} for n in range(100)],
            )
        page.goto(f"http://127.0.0.1:{shown.port}/")
        page.wait_for_selector("#accuracy polyline", state="attached")
        assert name in page.inner_text("#relies") and "<b>男</b>" in page.inner_text("#classes")
        assert (page.title(), page.locator("img, b").count(), page.inner_text("#health")) == (
            "streamnb",
            0,
            "● Healthy",
        )
        page.goto("about:blank")


def test_another_sites_page_can_neither_teach_nor_read(page, daemon, here):
    (here / "other.html").write_text("<p>another site")
    other = page.context.browser.new_page()
    other.goto((here / "other.html").as_uri())
    url = f"http://127.0.0.1:{daemon.port}"
    other.evaluate(
        f"""fetch("{url}/learn", {{method: "POST", mode: "no-cors", body: '{{"label": "a"}}'}}).catch(() => 0)"""
    )
    assert other.evaluate(f'fetch("{url}/status").then(() => "read", () => "refused")') == "refused"
    time.sleep(0.1)
    assert daemon.summary()["labelled"] == 400
