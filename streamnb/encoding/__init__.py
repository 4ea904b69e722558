"""Turns events and tables into `Rows`. Encoding keeps no state, so scoring registers nothing."""
