# The published networks, with no more training than a CPU can do. Each recipe holds its own schedules.
{}
