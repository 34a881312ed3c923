# A ResNet, whose BatchNorm statistics are kept for each task. The images are frames of the four labs.
extends: split_cifar10
budget: smoke
methods: [pr-implicit, exp-replay]
network: {widths: [2, 2]}
implicit:
  chunk: 32
  hidden: [4]
  task_embedding: 2
  chunk_embedding: 2
  generator_chunk: 64
  generator_hidden: [2]
  stein_share: 1
replay: {examples: 2, replayed: 2}
evaluation: {samples: 2}
