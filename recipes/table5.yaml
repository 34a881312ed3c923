# The paper's Table 5, and its Figures 13 and 14. Its CPL-full is cpl-full-adapt.
extends: kth
data: kth_action
methods: [svg, predrnn, phydnet, predrnn-lwf, cpl-base-ewc, cpl-base, cpl-full, cpl-full-adapt, joint]
