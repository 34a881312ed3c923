"""From a context to a forecast: task inference, weighting and adaptation."""
