# The paper's Table 7 on KTH: each seed meets the tasks in a random order of its own.
extends: kth
data: kth_action
methods: [cpl-full, cpl-full-adapt]
shuffle_tasks: true
seeds: [0, 1, 2]
