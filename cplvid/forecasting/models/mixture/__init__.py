"""The CPL paper's world model."""
