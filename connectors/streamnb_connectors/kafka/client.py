"""All that the protocol asks of a client. Any failure that may pass is an `Outage`."""

import contextlib
import importlib
import importlib.util
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol, TypeVar

from streamnb_connectors.errors import ConnectorError, Outage, SourceSettingsError

from .options import KafkaSettings

T = TypeVar("T")
Key = bytes | None
_LASTING = {
    10: "a message is over the topic's max.message.bytes",
    18: "a batch is over the topic's segment.bytes",
    29: "there is no permission to write to it",
    32: "the topic does not take this machine's time as a timestamp",
    87: "it is an invalid record; a compacted topic needs a key on every event",
}


class Fetched(NamedTuple):
    """One partition's messages, by column."""

    offsets: list[int]
    milliseconds: list[int]
    keys: list[Key]
    values: list[bytes | None]


class OffsetsGone(ConnectorError):
    """A position is no longer in its partition."""


class Consumer(Protocol):
    """Reads committed messages of one topic, and never moves or commits an offset by itself."""

    def assign(self, offsets: Mapping[int, int]) -> None: ...
    def subscribe(self) -> None: ...
    def fetch(self, most: int, seconds: float) -> dict[int, Fetched]: ...
    def positions(self) -> dict[int, int]: ...
    def pause(self, partitions: Iterable[int], paused: bool) -> None: ...
    def commit(self, offsets: Mapping[int, int], wait: bool) -> None: ...
    def close(self) -> None: ...


class Producer(Protocol):
    def begin(self) -> None: ...
    def send(
        self, topic: str, values: Sequence[bytes | None], keys: Sequence[Key], headers: Any = None
    ) -> None: ...
    def send_tracked(self, topic: str, value: bytes, key: bytes) -> None: ...
    def flush(self) -> int | None:
        """Raise unless all was accepted. Returns the offset of the last tracked message."""

    def commit(self, offsets: Mapping[tuple[str, int], int]) -> None: ...
    def close(self) -> None: ...


def client(settings: KafkaSettings) -> Any:
    """The module whose `Consumer` and `Producer` to use."""
    installed = importlib.util.find_spec("confluent_kafka") is not None
    if settings.client == "confluent" and not installed:
        raise SourceSettingsError(
            "kafka.client = confluent needs the confluent extra: pip install '.[confluent]'"
        )
    name = "confluent" if installed and settings.client != "python" else "python"
    module = importlib.import_module(f"{__package__}.{name}_client")
    module.check_options(settings)
    return module


@contextlib.contextmanager
def as_outage(*kinds: type[BaseException]) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        raise Outage(f"Kafka: {error}") from error


def refuse_if_lasting(code: int | None, topics: str) -> None:
    """A write that failed with one of these protocol errors would fail again, so it is no outage."""
    if code in _LASTING:
        raise ConnectorError(f"Kafka refused a write to {topics}: {_LASTING[code]}")


def within[T](seconds: float, call: Callable[[], T]) -> T:
    """A watchdog: either client can wait for ever on a transaction that a restart has cut.

    The call is then left behind, and the next producer fences it.
    """
    outcome: Future[T] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        return outcome.result(seconds)
    except TimeoutError:
        raise Outage(f"Kafka has not finished a write in {seconds:.0f} s") from None
