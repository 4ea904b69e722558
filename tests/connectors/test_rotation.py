"""Random rotations and restarts of a followed file, on a clock that the test moves."""

import gzip
import json
import os
import random
import shutil
from pathlib import Path

import polars as pl
import pytest

from streamnb.runner.feed import Feed
from streamnb.runner.progress import Progress
from streamnb_connectors import follow, tracking
from streamnb_connectors.formats.base import Dialect
from tests.support.processes import append, json_lines

ACTS = ["write"] * 6 + ["wait"] * 3 + ["stop", "start"] * 2
ACTS += ["rename", "copy_and_truncate", "compress", "replace", "delete"]


class Scene:
    def __init__(self, folder, draw):
        self.live, self.draw, self.now = folder / "in.log", draw, 1.7e9
        self.pattern, self.size = str(draw.choice([folder, self.live])), draw.choice([7, 50, 9999])
        self.feed, self.saved, self.written, self.taken = None, {}, 0, []

    def time(self):
        return self.now

    monotonic = time

    def touch(self, path):
        self.now += 0.01
        os.utime(path, (self.now, self.now))

    # The daemon.

    def start(self):
        if self.feed is None:
            sources = {"events": follow.Follower([self.pattern], Dialect())}
            self.progress, self.feed = Progress(sources), Feed(sources, None)
            self.progress.advance(self.saved)
            self.feed.open(self.progress.whole(), frozenset())
            self.progress.advance(self.feed.positions())

    def stop(self):
        if self.feed:
            self.saved = json.loads(json.dumps(self.progress.whole()))
            self.feed = self.feed.close()

    def step(self):
        self.now += 0.01
        if take := self.feed and self.feed.take(self.size):
            self.taken += pl.DataFrame(take.parts[0].batch.events)["id"].to_list()
            self.progress.advance(take.positions)
        return take

    def wait(self, seconds=None):
        for _ in range(seconds or self.draw.choice([2, 7, 70])):
            while self.step() or self.step():
                pass
            self.now += 1

    # The writer, and its log rotation.

    def write(self, count=None):
        first, self.written = self.written, self.written + (count or self.draw.choice([3, 150]))
        append(
            self.live, json_lines({"id": n, "note": "a line"} for n in range(first, self.written))
        )
        self.touch(self.live)

    def rotated(self):
        return sorted(self.live.parent.glob("in.log.*"), key=lambda p: -int(p.name.split(".")[2]))

    def make_room(self):
        for path in self.rotated():
            number = path.name.split(".")[2]
            path.rename(path.with_name(path.name.replace(number, str(int(number) + 1))))
        return Path(f"{self.live}.1")

    def rename(self):
        self.live.rename(self.make_room())
        self.live.touch()
        self.touch(self.live)

    def copy_and_truncate(self):
        self.touch(shutil.copy(self.live, self.make_room()))
        os.truncate(self.live, 0)
        self.touch(self.live)

    def compress(self):
        for path in (path for path in self.rotated() if path.suffix != ".gz"):
            Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))
            shutil.copystat(path, f"{path}.gz")
            path.unlink()

    def replace(self):
        shutil.copy(self.live, self.live.with_name(".new")).rename(self.live)
        self.write(3)

    def delete(self):
        if self.feed and self.rotated():
            self.wait(7)
            self.rotated()[0].unlink()


@pytest.mark.parametrize("seed", range(150))
def test_every_line_is_taken_once(tmp_path, monkeypatch, seed):
    scene = Scene(tmp_path, draw := random.Random(seed))
    for module in follow, tracking:
        monkeypatch.setattr(module, "time", scene)
    scene.write(150)
    scene.start()
    scene.wait(2)
    for act in draw.choices(ACTS, k=25):
        getattr(scene, act)()
        scene.step()
    scene.start()
    scene.wait(8)
    scene.stop()
    assert sorted(scene.taken) == list(range(scene.written))
