# The settings of api.OnlineLearner. `run` makes the same single pass over the four built-in labs.
extends: quickstart
budget: fast
world_model: action-flow
methods: [persistence, finetune, er, cpl-plus]
schedule: {boundaries: hidden, single_pass: true}
training: {schedule: constant, learning_rate: 0.002}
appearance: {weight: 0.25}
budgets:
  fast:
    training: {steps: 1000}  # a single pass ends sooner if its clips run out
