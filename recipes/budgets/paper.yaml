# The published size and schedule. They are the defaults in cplvid/config/settings.py, so nothing changes.
{}
