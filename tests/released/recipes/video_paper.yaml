# The layers of the paper budget, narrowed, and with no actions.
data: pushers
budget: paper
tasks: [oak, ice]
frame_size: 16
context: 2
horizon: 2
methods: [cpl-full, svg, phydnet, predrnn+meta-replay]
mixture: {layers: 1, hidden: 2, kernel: 1, patch: 1, latent_size: 1, latent_width: 1, latent_hidden: 2}
predrnn: {layers: 1, hidden: 2, kernel: 1, patch: 2}
svg: {hidden: 2, patch: 2, widths: [2, 2], code_size: 2, lstm_size: 2, latent_size: 2}
phydnet: {hidden: 2, patch: 2, order: 3, lstm_widths: [2], branch_units: 1}
generator: {widths: [2, 2], latent_size: 1}
meta_replay: {rank: 1, chunk: 32, hidden: [8], task_embedding: 2, chunk_embedding: 2}
replay: {every: 2}
training: {steps: 4, batch_size: 2, learning_rate: 0.02}
evaluation: {samples: 1, weight_samples: 2}
