"""The checks of `cplvid doctor`."""
