"""Our model for planning: a few solid objects on a backdrop, which push one another."""
