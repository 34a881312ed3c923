# The paper's Table 6: no replay, replay alone, an inferred task, a random task, adaptation.
extends: kth
data: kth_action
methods: [cpl-base, cpl-base-replay, cpl-full, cpl-full-random, cpl-full-adapt]
