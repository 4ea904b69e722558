"""How the daemon is doing: its health, its Prometheus metrics, and the dashboard's history."""

import time
from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamnb.metrics import has_a_rare_class
from streamnb.runner.runner import Runner
from streamnb_connectors.records import Records

_STUCK_AFTER_SECONDS = 15.0
STARTING = "starting"
_ENOUGH_REJECTED = 20  # messages in a row
_BUCKETS = (0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5)
_COUNTERS = {
    "rows": "Events in the stream.",
    "labelled": "Events whose label has been judged.",
    "rejected": "Messages that got an error record.",
    "drift_count": "Drifts found in the model's errors.",
    "unanswered": "Events that were scored before anything was learned.",
    "untaught": "Labels that taught nothing, as learning was paused.",
    "input_change_count": "Changes found in the columns and the scores.",
    "ids_dropped": "Quiet ids whose history was dropped to make room.",
    "keys_expired": "Keys that were dropped at the cap.",
    "values_dropped": "Categories and words that were dropped to make room.",
    "columns_dropped": "Columns that were dropped or turned away for lack of room.",
}


class Monitor(Collector):
    """It outlives any one runner. Between two, `outage` says what is being waited for."""

    def __init__(self) -> None:
        self.runner: Runner | None = None
        self.outage = STARTING
        self.registry = CollectorRegistry()
        shared: Any = {"namespace": "streamnb", "registry": self.registry}
        self.refused = Counter("http_refusals", "Refused requests.", ["status"], **shared)
        self._batches = Histogram(
            "batch_seconds", "Time to commit a batch.", buckets=_BUCKETS, **shared
        )
        requests = Histogram(
            "http_seconds", "Time to answer.", ["path"], buckets=_BUCKETS, **shared
        )
        self._requests = requests.labels("/predict"), requests.labels("/learn")
        self.scored = self._streamed = 0  # events outside the stream, and in it
        self._beat = time.monotonic()
        self._rates: deque[tuple[float, int]] = deque(maxlen=301)
        self._rejected_in_a_row = 0
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def attach(self, runner: Runner) -> None:
        runner.watch.on_batch = self._committed
        self._beat, self.runner = time.monotonic(), runner

    def beat(self) -> None:
        self._beat = time.monotonic()
        if not self._rates or self._beat - self._rates[-1][0] >= 1:
            self._rates.append((self._beat, self._streamed + self.scored))

    def served(self, learns: bool, seconds: float) -> None:
        self._requests[learns].observe(seconds)

    def _committed(self, records: Records, seconds: float) -> None:
        self._batches.observe(seconds)
        self._streamed += len(records)
        last_good = next(
            (at for at in reversed(range(len(records))) if at not in records.refusals), None
        )
        before = self._rejected_in_a_row if last_good is None else -1 - last_good
        self._rejected_in_a_row = before + len(records)

    def health(self) -> dict[str, Any]:
        runner = self.runner
        if runner is None:
            return {"status": "failing", "problems": [self.outage], "warnings": []}
        problems = [
            trouble for source in runner.job.sources.values() if (trouble := source.trouble())
        ]
        problems += filter(None, [runner.outage])
        if (silence := time.monotonic() - self._beat) > _STUCK_AFTER_SECONDS:
            problems.append(f"a batch has been stuck for {silence:.0f} s")
        rejecting = self._rejected_in_a_row >= min(_ENOUGH_REJECTED, max(runner.engine.position, 1))
        warnings = runner.watch.warnings() + ["Learning is paused."] * runner.engine.paused
        if rejecting:
            warnings.insert(0, f"The last {self._rejected_in_a_row:,} messages were all rejected.")
        status = "failing" if problems else "ok"
        return {
            "status": status,
            "problems": problems,
            "warnings": warnings,
            "rejecting": rejecting,
            "rows": runner.engine.position,
        }

    def status(self) -> dict[str, Any]:
        runner, rates = self.runner, list(self._rates)
        if runner is None:
            return {"health": self.health()}
        if not runner.scoring.acquire(timeout=3):  # a batch that is stuck must not hide itself
            return {"health": self.health(), "busy": True}
        try:
            engine, summary = runner.engine, runner.summary()
            facts = {"summary": summary, "rolling": engine.metrics.rolling(), "scored": self.scored}
            facts |= {"predicted": dict(engine.predicted), "curve": engine.metrics.curve()}
            facts |= {"is_rare": has_a_rare_class(summary)}
            relies_on = list(engine.model.reliance().items())[:8]
        finally:
            runner.scoring.release()
        throughput = [
            {"seconds_ago": rates[-1][0] - now, "rate": (count - before) / (now - then)}
            for (then, before), (now, count) in pairwise(rates)
        ]
        return {"health": self.health(), "relies_on": relies_on, "throughput": throughput, **facts}

    def collect(self) -> Iterator[Metric]:
        yield _gauge("healthy", "1 while /health passes.", self.health()["status"] == "ok")
        if (runner := self.runner) is None:
            return
        with runner.scoring:
            summary, rolling = runner.summary(), runner.engine.metrics.rolling()
            predicted, classes = dict(runner.engine.predicted), len(runner.job.model.classes)
        for name, meaning in _COUNTERS.items():
            yield CounterMetricFamily(
                f"streamnb_{name.removesuffix('_count').replace('change', 'changes')}",
                meaning,
                summary.get(name, 0),
            )
        yield CounterMetricFamily(
            "streamnb_http_scored", "Events scored outside the stream.", self.scored
        )
        yield _by_label(
            CounterMetricFamily, "predictions", "Predictions in the stream.", "class", predicted
        )
        yield _gauge("classes", "Classes learned.", classes)
        for name, value in rolling.items():
            yield _gauge(f"rolling_{name}", "Over the last 1,000 labelled events.", value)
        for name in "average_precision", "roc_auc":
            yield _gauge(name, "For the class asked for, or else the rarer of two.", summary[name])
        for name in "flagged", "precision", "recall":
            by_threshold = {
                f"{row['threshold']:g}": row[name] or 0 for row in summary["thresholds"]
            }
            yield _by_label(
                GaugeMetricFamily,
                f"threshold_{name}",
                "At each threshold.",
                "threshold",
                by_threshold,
            )
        yield _gauge("paused", "1 while learning is paused.", summary["paused"])
        late = dict(summary.get("labels", {}))
        yield _gauge(
            "wait_for_95_percent_seconds",
            "Once labels have come late.",
            late.pop("wait_for_95_percent", None),
        )
        yield _gauge("waiting_events", "Events waiting for their labels.", late.pop("waiting", 0))
        yield _gauge(
            "join_rate",
            "The share of waiting events that got a label.",
            late.pop("join_rate", None),
        )
        yield _by_label(
            CounterMetricFamily, "late_labels", "What became of events and labels.", "outcome", late
        )
        if runner.recovery:
            age = time.monotonic() - runner.checkpointed_at if runner.unsaved else 0.0
            yield _gauge("checkpoint_age_seconds", "0 when there is nothing new to save.", age)
        lag = GaugeMetricFamily(
            "streamnb_kafka_lag", "Unread messages.", labels=["topic", "partition"]
        )
        for source in runner.job.sources.values():
            for lane, messages in source.lag().items():
                lag.add_metric(lane.rsplit(":", 1), messages)
        yield lag


def _gauge(name: str, meaning: str, value: float | None) -> Metric:
    return GaugeMetricFamily(f"streamnb_{name}", meaning, float("nan") if value is None else value)


def _by_label(kind: Any, name: str, meaning: str, label: str, values: dict[str, Any]) -> Any:
    family = kind(f"streamnb_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
