"""What each kind of experiment adds to a board."""
