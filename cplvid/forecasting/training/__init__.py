"""The loop that trains a strategy on one segment of the schedule."""
