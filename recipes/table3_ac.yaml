# The paper's Table 3 with actions, and its Figures 10 and 11.
data: robonet
context: 2
horizon: 10
actions: true
methods: [svg, predrnn, phydnet, predrnn-lwf, predrnn-ewc, cpl-base-ewc, cpl-base, cpl-full, joint]
