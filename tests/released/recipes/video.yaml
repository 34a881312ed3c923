# The layers of the fast budget, narrowed. The high rate takes each model well away from persistence.
extends: quickstart
budget: smoke
tasks: [oak, ice]
frame_size: 16
context: 4
horizon: 2
methods:
  - cpl-base
  - cpl-full
  - cpl-full-random
  - cpl-full-adapt
  - cpl-plus
  - meta-replay
  - meta-replay-uncertainty
  - joint
  - svg+rehearsal
  - phydnet
  - predrnn-lwf
  - predrnn-ewc
  - own_method:Drift+own_method:StayClose
options: {pull: 0.01}
mixture: {layers: 2, hidden: 2, patch: 2, latent_size: 2, latent_width: 1, latent_hidden: 2}
predrnn: {layers: 2, hidden: 2, patch: 2}
svg: {hidden: 2, patch: 2, widths: [4], code_size: 2, lstm_size: 2, latent_size: 2}
phydnet: {hidden: 2, patch: 2, order: 3}
generator: {patch: 2, widths: [2], latent_size: 1}
meta_replay: {chunk: 64, hidden: [8], task_embedding: 2, chunk_embedding: 2, gain: 0.3}
ewc: {weight: 10}
replay: {every: 2}
training: {steps: 4, learning_rate: 0.02}
evaluation: {samples: 2, weight_samples: 2}
