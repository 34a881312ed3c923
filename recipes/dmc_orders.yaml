# Each seed meets the four walkers in a random order of its own.
extends: dmc
methods: [cpl-full]
shuffle_tasks: true
seeds: [0, 1, 2]
