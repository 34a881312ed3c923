"""The range, the missing pixels and the outliers of data that is not 8-bit video."""
