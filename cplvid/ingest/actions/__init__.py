"""Reading action files."""
