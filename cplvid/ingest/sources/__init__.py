"""One module per data set. Each turns what is on disk into a `Plan` for `prepare`."""
