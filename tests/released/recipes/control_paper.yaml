# The published encoder and decoder, which take 64x64 frames only.
extends: control_quickstart
budget: smoke
tasks: [oak]
frame_size: 64
methods: [dreamer]
experience: {steps: 8}
dreamer:
  vision: convolutions
  layer_norm: false
  world_optimiser: adam
  depth: 1
  memory_size: 2
  latent_size: 2
  hidden: 4
  units: 4
  actor_learning_rate: 0.02
evaluation: {episodes: 1}
