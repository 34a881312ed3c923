"""Our model for robots: the actions weigh flow fields, which warp the last true frame."""
