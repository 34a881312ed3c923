"""What `cplvid bench` measures, and the plain ways that it measures against."""
