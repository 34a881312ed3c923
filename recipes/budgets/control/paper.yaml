# The published size and schedule. They are the defaults in cplvid/config/control.py, so nothing changes.
{}
