"""Faster ways to compute what the layers in `models` define. The tests hold each to the plain way."""
