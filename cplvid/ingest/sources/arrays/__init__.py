"""Arrays of any numeric type and any number of channels, whose values are stored as they are."""
