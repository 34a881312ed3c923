# The paper's Table 7 on RoboNet: each seed meets the labs in a random order of its own.
extends: robonet_ac
methods: [cpl-full]
shuffle_tasks: true
seeds: [0, 1, 2]
