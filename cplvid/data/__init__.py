"""From source files to shards, and from shards to clips."""
