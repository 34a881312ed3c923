"""Ways to train a model on one task after another."""
