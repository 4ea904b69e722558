"""The command as a real process."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMAND = (sys.executable, "-m", "streamnb")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def until(condition, seconds=60, every=0.02):
    """The condition's value, as soon as it is true."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(every)
    return value


def read_records(path):
    """The whole lines of a file that may still be growing."""
    return (
        [json.loads(line) for line in Path(path).read_bytes().split(b"\n")[:-1]]
        if Path(path).exists()
        else []
    )


def json_lines(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def append(path, text):
    with open(path, "a", encoding="utf-8") as file:
        file.write(text)


class Process:
    def __init__(self, *arguments, env=None, **options):
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        environment = os.environ | (env or {})
        command = [*COMMAND, *map(str, arguments)]
        self.process = subprocess.Popen(
            command, stdout=self._log, stderr=self._log, env=environment, **options
        )

    @property
    def log(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode()

    def wait(self, seconds=60):
        return self.process.wait(seconds)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.wait() == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._log.close()


class Daemon(Process):
    """`streamnb serve`. Entering waits until it answers."""

    def __init__(self, *arguments, **options):
        self.port = free_port()
        super().__init__("serve", *arguments, "--port", self.port, **options)

    def __enter__(self):
        try:
            until(lambda: "Listening" in self.log or self.process.poll() is not None, 120)
            assert "Listening" in self.log, self.log
        except BaseException:
            self.kill()
            raise
        return self

    def request(self, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request("GET" if body is None else "POST", path, data, headers or {})
        response = connection.getresponse()
        text = response.read().decode()
        connection.close()
        return response.status, json.loads(text) if "json" in response.headers[
            "content-type"
        ] else text

    def post(self, path, body):
        status, answer = self.request(path, body)
        assert status == 200, answer
        return answer

    def summary(self):
        assert self.process.poll() is None, self.log
        return self.request("/status")[1].get("summary", {"rows": -1, "labelled": -1})
