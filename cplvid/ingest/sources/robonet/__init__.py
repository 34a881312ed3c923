"""RoboNet, from its own files or from tensorflow-datasets."""
