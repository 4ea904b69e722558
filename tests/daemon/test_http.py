import base64
import contextlib
import http.client
import http.server
import json
import signal
import threading
import time

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import streamnb
from tests.support.processes import Daemon, until
from tests.support.streams import fraud, labelled, mixed, one_by_one, trained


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
        assert (
            page.title(),
            page.locator("img, b").count(),
            name in page.inner_text("#notices"),
        ) == ("streamnb", 0, True)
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


@contextlib.contextmanager
def proxy_to(port, prefix):
    """A reverse proxy that serves the daemon under a path of its own."""

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(prefix):
                return self.send_error(404)
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                connection.request(
                    "GET", self.path.removeprefix(prefix), headers=dict(self.headers)
                )
                answer = connection.getresponse()
                self.send_response(answer.status)
                self.send_header("Content-Type", answer.headers["content-type"])
                self.end_headers()
                self.wfile.write(answer.read())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}{prefix}/"
        server.shutdown()


@pytest.mark.xdist_group("broker")
def test_the_dashboard_of_a_rare_class_job_on_kafka(page, broker, here):
    events, reports, _ = fraud(20_000, rate=0.01)
    broker.create("dashboard")
    broker.produce(
        "dashboard",
        [json.dumps(m).encode() for m in sorted(events + reports, key=lambda m: m["time"])],
    )
    flags = (
        broker.url("dashboard"),
        "--model",
        "nb",
        "--id",
        "id",
        "--time",
        "time",
        "--state",
        "state",
    )
    flags += (
        "--set",
        "labels.assume=ok",
        "--set",
        "labels.wait=7d",
        "--probability",
        "fraud",
        "--budget",
        "1%",
    )
    with Daemon(*flags) as first:
        until(lambda: first.summary()["rows"] == 20_000)
    with Daemon(*flags) as again, proxy_to(again.port, "/fraud/live") as address:
        again.post("/predict", {"amount": 1})
        page.goto(address)
        page.wait_for_selector("#alerts polyline", state="attached")
        assert page.locator("dt").all_inner_texts()[:2] == ["Alerts raised", "Class fraud caught"]
        assert "Scored outside the stream" in page.inner_text("#figures")
        assert page.inner_text("#health") == "● Healthy"
        for width in 360, 820, 932, 1200:
            page.set_viewport_size({"width": width, "height": 900})
            cut = "[...document.querySelectorAll('html, dd, td, th')].filter(e => e.scrollWidth > e.clientWidth + 1)"
            assert page.evaluate(f"{cut}.map(e => e.textContent)") == []
        again.post("/learn", [{"amount": 1}] * 30)
        page.get_by_text("Rejecting every message").wait_for()
        again.process.send_signal(signal.SIGSTOP)
        page.get_by_text("The daemon does not answer").wait_for()
        page.goto("about:blank")


def test_a_short_dip_shows_on_the_curve_and_as_a_drift(page):
    with Daemon() as daemon:
        xs = np.random.default_rng(0).normal(size=9000).tolist()
        daemon.post(
            "/learn", [{"x": x, "label": (x > 0) == (row < 6000)} for row, x in enumerate(xs)]
        )
        status = daemon.request("/status")[1]
        worst = min(status["curve"][40:], key=lambda point: point["accuracy"])
        assert 6000 < worst["row"] < 7100 and worst["accuracy"] < 0.99
        assert [round(drift["row"], -3) for drift in status["summary"]["drifts"]] == [6000]
        daemon.post("/learn", [{"label": n} for n in range(2, 30)])
        page.goto(f"http://127.0.0.1:{daemon.port}/")
        page.locator("#classes").get_by_text("18 more").click()
        assert page.locator("#classes td:first-child").count() == 30
        page.goto("about:blank")
