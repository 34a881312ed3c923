# Four labs of the built-in world, in a few minutes and with no download.
data: pushers
budget: demo
context: 2
horizon: 6
actions: true
methods: [persistence, cpl-base, cpl-full, cpl-full-adapt, cpl-plus, joint]
