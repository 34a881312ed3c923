# Henning et al.'s Figure 3: three curves, with 20 noisy points of each.
kind: posterior
data: regression
data_seed: 42  # the official code's points
methods: [pr-explicit, prior-focused]
evaluation: {criterion: spread}
explicit:
  hidden: [10, 10]
  task_embedding: 8
  divergence: forward_kl
  beta: 10
  kl_scale: 0.1
  initial_std: 0.01
  epochs: 2000
  learning_rate: 0.01
  schedule: one_cycle
  max_grad_norm: 10
prior_focused:
  kl_scale: 0.1
  initial_std: 0.01
  epochs: 2000
  learning_rate: 0.02
  schedule: one_cycle
  max_grad_norm: 10
budgets:
  paper: &paper
    explicit: &published
      kl_scale: 1
      initial_std: 0.0789
      epochs: 5000
      learning_rate: 5.0e-4
      schedule: constant
      max_grad_norm: null
    prior_focused: *published
  overnight: *paper
