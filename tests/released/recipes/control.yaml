# Eight units, as Muon leaves narrower matrices to Adam.
extends: control_quickstart
budget: smoke
tasks: [oak, ice]
frame_size: 8
methods: [dreamer-ewc, cpl-full, curl-ewc, joint, single]
experience: {steps: 16}
dreamer:
  depth: 1
  memory_size: 2
  latent_size: 2
  hidden: 4
  units: 8
  critic_layers: 1
  actor_learning_rate: 0.02
  critic_learning_rate: 0.02
generator: {widths: [2], latent_size: 1}
curl: {stack: 2, layers: 1, channels: 2, code_size: 3, units: 4, learning_rate: 0.02}
