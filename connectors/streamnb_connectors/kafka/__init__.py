"""Kafka in and out. The protocol is written once, above `client`, which each library implements."""
