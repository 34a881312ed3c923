"""An expert for each task, as in cpl-plus and single."""
