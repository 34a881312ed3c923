"""What `cplvid bench` measures, and the reference implementations that it measures against."""
