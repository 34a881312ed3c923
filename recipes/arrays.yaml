# Your own arrays, as `cplvid prepare arrays` wrote them. Errors are in the data's own units.
data: arrays
context: 5
horizon: 5
methods: [persistence, cpl-base, er, cpl-plus, joint]
evaluation:
  metrics: [mae, mse]
