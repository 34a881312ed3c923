# The paper's Table 3 with actions, and its Figures 10 and 11.
extends: robonet_ac
methods: [svg, predrnn, phydnet, predrnn-lwf, predrnn-ewc, cpl-base-ewc, cpl-base, cpl-full, joint]
