"""Layers and training machinery that more than one kind of experiment can use."""
