# The paper's Table 4: CPL's parts, added one at a time.
extends: dmc
methods: [dreamer, cpl-base, cpl-replay, cpl-explore, cpl-augment, cpl-full]
