"""Downloading data sets and weights."""
