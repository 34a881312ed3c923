"""Learning live: `run`'s single pass with hidden boundaries, on frames that come one at a time."""
