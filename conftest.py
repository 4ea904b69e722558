import json
import os
import shutil
import signal
from typing import NamedTuple

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

import streamnb
from streamnb.cli import cli
from tests.support import broker as brokers

settings.register_profile(
    "quick",
    max_examples=40,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def need(missing, what):
    """Skip for want of a real part, except in CI, which must have them all."""
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def records(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.split("\n")[:-1]]


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def command(here):
    """Runs the command line in this process, in an empty folder. A traceback fails the test."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def run(*arguments):
        result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
        return Result(result.exit_code, result.stdout, result.stderr)

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture(params=["NaiveBayes", "WindowedID3", "Ensemble"])
def kind(request):
    return getattr(streamnb, request.param)


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    need(brokers.missing_tool(), "Java 25 and Maven, to run a real Kafka broker")
    with brokers.Broker(tmp_path_factory.mktemp("broker")) as running:
        yield running


@pytest.fixture
def page():
    """A page in a real browser. Any error in its console, or request to elsewhere, fails the test."""
    from playwright.sync_api import sync_playwright

    chromium = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    need(not chromium, "Chromium on the PATH")
    problems = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.on("pageerror", problems.append)
        page.on(
            "console", lambda message: message.type == "error" and problems.append(message.text)
        )
        local = ("http://127.0.0.1", "file:", "data:")
        page.on(
            "request", lambda request: request.url.startswith(local) or problems.append(request.url)
        )
        yield page
    assert problems == []
