"""Finding held-out frames that are also trained on. A run searches where `prepare` has not."""
