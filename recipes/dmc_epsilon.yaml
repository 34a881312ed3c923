# The paper's Figure 12: the chance of a uniform action in replay.
extends: dmc
methods: [cpl-epsilon-0, cpl-epsilon-0.1, cpl-epsilon-0.2, cpl-epsilon-0.3, cpl-epsilon-0.5]
