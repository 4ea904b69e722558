"""Kafka in and out. The protocol is written once, above a thin seam with a side for each client."""
