"""Strategies that keep real clips."""
