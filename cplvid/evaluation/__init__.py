"""From forecasts to scores."""
