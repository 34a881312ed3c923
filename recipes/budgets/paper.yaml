# The published size and schedule. They are the settings' defaults, so nothing changes.
{}
