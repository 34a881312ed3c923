# robonet_ac with the mixture world model at every budget. An output folder that was begun so goes on so.
data: robonet
context: 2
horizon: 10
actions: true
methods: [persistence, cpl-base, cpl-full, cpl-full-adapt, cpl-plus, joint]
