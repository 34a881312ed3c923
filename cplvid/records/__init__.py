"""A run folder: the record from which every table and figure is rebuilt."""
