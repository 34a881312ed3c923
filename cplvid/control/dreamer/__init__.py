"""Dreamer (Hafner et al.), and CPL on top of it."""
