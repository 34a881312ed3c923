# CIFAR-10 with the published networks, cut to what a CPU can train. Its recipe holds the sizes and schedules.
{}
