"""Choosing each method's settings on validation clips, with as many trials for each."""
