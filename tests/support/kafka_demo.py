"""`make kafka-demo`: a local broker, a job that is killed halfway, and a count of its records."""

import json
import sys
import tempfile
from collections import Counter

from river import datasets

from .broker import Broker, missing_tool
from .processes import Daemon, until


def main():
    if tool := missing_tool():
        sys.exit(f"The broker needs Java 17 and Maven, and `{tool}` is not on the PATH.")
    events = [json.dumps(x | {"label": y}).encode() for x, y in datasets.Shuttle()]
    print("Starting a Kafka broker. The first time, Maven fetches it.")
    with tempfile.TemporaryDirectory() as folder, Broker(folder) as broker:
        broker.create("events", partitions=3)
        job = (broker.url("events"), "--out", broker.url("scores"), "--state", f"{folder}/state")
        print("streamnb serve", *job)
        broker.produce("events", events, partitions=3)
        with Daemon(*job) as daemon:
            until(lambda: daemon.summary()["rows"] > len(events) // 5, 120)
            print(f"kill -9, at about event {daemon.summary()['rows']:,}. Starting it again.")
        with Daemon(*job) as daemon:
            until(lambda: daemon.summary()["rows"] == len(events), 120)
            accuracy = daemon.summary()["accuracy"]
            daemon.stop()
        ids = Counter(json.loads(message.value)["id"] for message in broker.read("scores"))
    print(
        f"{len(events):,} events in, {ids.total():,} records out, {ids.total() - len(ids)} repeated."
    )
    print(f"Accuracy: {accuracy:.2%}")


if __name__ == "__main__":
    main()
