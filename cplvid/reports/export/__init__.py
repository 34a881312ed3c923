"""Writing boards as files, a page and terminal output."""
