# Henning et al.'s Table 1: CIFAR-10 as five tasks of two classes.
kind: posterior
data: cifar10
methods: [ewc-growing, pr-dirac, pr-explicit, pr-implicit, pr-explicit-bw, pr-explicit-cs, exp-replay]
network: {widths: [16, 32, 64], blocks: 1, stride: 2}
training: {augment: true}
evaluation: {samples: 8}
# Each hypernetwork has fewer weights than the 75,000 of the network.
dirac: &small
  chunk: 700
  hidden: [96]
  activation: tanh
  gain: 0.2
  beta: 10
  kl_scale: 1.0e-4
  initial_std: 0.01
  samples: 1
  epochs: 25
  learning_rate: 0.005
  schedule: one_cycle
explicit: *small
implicit:
  <<: *small
  gain: 0.04
  beta: 200
  kl_scale: 1.0e-5
  generator_chunk: 4000
  generator_hidden: [16]
  latent_size: 2
coreset: {epochs: 10, samples: 1, learning_rate: 0.002, schedule: one_cycle}
ewc: {epochs: 25, learning_rate: 0.003, schedule: one_cycle, weight: 100, examples: 200}
replay: {epochs: 25, learning_rate: 0.003, schedule: one_cycle, weight: 300, replayed: 8}
budgets:
  paper:
    # The gains are ours: with 1, these rates move a weight by its own size at every step.
    network: {blocks: 5, stride: 1}
    evaluation: {samples: 100}
    dirac: &linear {chunk: 7000, hidden: [], gain: 0.2, beta: 50, epochs: 40, learning_rate: 5.0e-4, schedule: constant}
    explicit: &published
      chunk: 9000
      hidden: [100, 100]
      activation: relu
      gain: 0.05
      beta: 25
      samples: 10
      epochs: 60
      learning_rate: 0.001
      schedule: constant
    implicit: &generated
      <<: *published
      chunk: 4000
      task_embedding: 32
      chunk_embedding: 32
      embedding_std: 0.1
      beta: 100
      generator_chunk: 40000
      generator_hidden: [10, 10, 10, 10]
      latent_size: 8
      stein_width: 1
      stein_share: 1
      batch_size: 64
      epochs: 20
      learning_rate: 5.0e-4
      max_grad_norm: 100
    coreset: {epochs: 60, samples: 10, learning_rate: 0.001, schedule: constant}
    ewc: {epochs: 40, learning_rate: 0.001, schedule: constant, weight: 0.01, examples: 10000, max_grad_norm: 100}
    replay: {epochs: 80, batch_size: 8, learning_rate: 1.0e-5, schedule: constant, weight: 100, replayed: 32}
  overnight:
    # The published networks, with fewer epochs and samples. One cycle of a higher rate makes up for some.
    network: {blocks: 5, stride: 1}
    evaluation: {samples: 4}
    explicit:
      <<: [&cut {epochs: 18, batch_size: 64, learning_rate: 0.004, schedule: one_cycle}, *published]
      samples: 1
      initial_std: 0.03
    dirac: {<<: [*cut, *linear]}
    implicit: {<<: [*cut, *generated], samples: 1, learning_rate: 0.002}
    ewc: {<<: *cut, learning_rate: 0.003}
    replay: {<<: *cut, learning_rate: 0.003}
