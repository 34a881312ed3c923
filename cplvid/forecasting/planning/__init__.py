"""Choosing actions with a forecaster, and scoring it by the goals that they reach."""
