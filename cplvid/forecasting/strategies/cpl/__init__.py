"""Generative replay: the paper's predictive replay, and our clip replay."""
