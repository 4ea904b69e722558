"""Bayes' rule for repeated tests."""
