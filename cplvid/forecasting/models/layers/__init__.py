"""Layers that several forecasting models share."""
