"""Scoring a method's forecasts, and counting what they cost."""
