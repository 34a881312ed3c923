"""A user's own videos, with a folder for each task."""
