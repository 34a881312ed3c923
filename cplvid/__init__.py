"""A benchmark suite for continual video forecasting."""
