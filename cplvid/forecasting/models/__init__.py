"""Networks. Nothing here knows about continual learning."""
