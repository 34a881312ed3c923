# Henning et al.'s Figure 4: six Gaussians on a circle, two to a task.
kind: posterior
data: modes
methods: [pr-dirac, pr-explicit, pr-implicit]
evaluation: {criterion: agreement}
dirac: {hidden: [10, 10], task_embedding: 2, beta: 10, epochs: 1000, learning_rate: 5.0e-4}
explicit:
  hidden: [100]
  activation: tanh
  task_embedding: 32
  gain: 0.1
  divergence: wasserstein
  beta: 1
  samples: 64
  epochs: 2000
  learning_rate: 0.005
  schedule: one_cycle
  max_grad_norm: 1
implicit:
  task_embedding: 32
  beta: 0.1
  latent_size: 32
  output_noise: 0.02
  stein_samples: 100
  epochs: 1000
  max_grad_norm: 1
# Not in their figure, and untuned.
coreset: {examples: 4, epochs: 300}
ewc: {epochs: 1000, weight: 1}
replay: {epochs: 1000, examples: 4, weight: 20}
budgets:
  paper: &paper
    dirac: {beta: 0.01, epochs: 5000, learning_rate: 1.0e-4}
    explicit:
      hidden: [50, 50]
      activation: sigmoid
      gain: 1
      beta: 0.1
      samples: 10
      epochs: 5000
      learning_rate: 5.0e-4
      schedule: constant
    implicit: {epochs: 20000, stein_width: 1, stein_share: 0.9}
  overnight: *paper
