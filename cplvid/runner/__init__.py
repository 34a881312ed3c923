"""What all kinds of experiment share: task order, checkpoints, resuming and sharing a folder."""
