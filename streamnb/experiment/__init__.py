"""Compares learners on streams: the runs, their scores, and a report."""
