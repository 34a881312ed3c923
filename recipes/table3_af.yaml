# The paper's Table 3 without actions.
extends: robonet_af
methods: [svg, predrnn, phydnet, predrnn-lwf, predrnn-ewc, cpl-base-ewc, cpl-base, cpl-full, joint]
