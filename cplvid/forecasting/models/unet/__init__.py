"""Our model that draws what comes into view: a U-Net warps the last true frame, and paints over it."""
