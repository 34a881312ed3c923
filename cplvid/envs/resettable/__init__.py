"""Simulators that can be put back into a state, in which planning is scored."""
