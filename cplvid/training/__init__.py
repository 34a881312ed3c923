"""The runner, the forecasting loop, and what they store."""
