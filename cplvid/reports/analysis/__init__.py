"""From scores to measures, intervals and rankings."""
