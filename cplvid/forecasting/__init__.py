"""Continual video forecasting: its models, strategies, metrics, training loop and scoring."""
