"""`cpl-plus`: a packed expert for each task. `prediction/inference.py` weighs them, as it does any tasks."""
