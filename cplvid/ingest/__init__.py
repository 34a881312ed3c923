"""From a user's files or a download to prepared data."""
