# The paper's Table 7 on RoboNet: each seed meets the labs in a random order of its own.
data: robonet
context: 2
horizon: 10
actions: true
methods: [cpl-full]
shuffle_tasks: true
seeds: [0, 1, 2]
