"""Picks the Kafka source and sink that a job's settings call for."""

from streamnb.config import Settings
from streamnb_connectors.kafka.options import Address, parse_address
from streamnb_connectors.kafka.sink import KafkaSink, WithDeadLetters
from streamnb_connectors.kafka.source import KafkaSource, Offsets
from streamnb_connectors.kafka.transactions import TransactionalSink
from streamnb_connectors.sinks import Callback, Sink


def _address(name: str | None) -> Address | None:
    return parse_address(name) if name and name.startswith("kafka://") else None


def _inputs(settings: Settings) -> list[Address]:
    return list(filter(None, map(_address, [*settings.source.path, settings.labels.source])))


def kafka_source(name: str, settings: Settings, follows: bool) -> KafkaSource:
    address, out = parse_address(name), _address(settings.output.path)
    if settings.model.get("score_only"):
        offsets = Offsets.SHARED
    elif settings.checkpoint.state:
        offsets = (
            Offsets.IN_TRANSACTION if out and out.servers == address.servers else Offsets.SHOWN
        )
    else:
        offsets = Offsets.RESUMED if follows else Offsets.UNUSED
    return KafkaSource(address, settings.kafka, follows, offsets)


def kafka_sink(name: str, settings: Settings) -> KafkaSink:
    address, inputs, letters = parse_address(name), _inputs(settings), settings.kafka.dead_letters
    if letters is None and inputs:
        letters = f"{address.topic}-dead-letters"
    if not settings.checkpoint.state:
        return KafkaSink(address, settings.kafka, letters)
    topics = [source.topic for source in inputs if source.servers == address.servers]
    return TransactionalSink(address, settings.kafka, letters, topics)


def with_dead_letters(sink: Sink | None, settings: Settings) -> Sink | None:
    if not (inputs := _inputs(settings)):
        return sink
    letters = KafkaSink(Address(inputs[0].servers, ""), settings.kafka, settings.kafka.dead_letters)
    return WithDeadLetters(sink or Callback(lambda _: None), letters)
