# The paper's Table 4, and its Figures 5 and 6: CPL's parts, added one at a time.
extends: dmc
methods: [dreamer, cpl-base, cpl-replay, cpl-explore, cpl-augment, cpl-full]
