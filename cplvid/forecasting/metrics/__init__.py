"""Ways to score a forecast against the truth."""
