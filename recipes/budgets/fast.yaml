# Small models that give meaningful results on a laptop: about 3 GFLOP for a 20-frame training clip.
mixture:
  layers: 2
  hidden: 24
  kernel: 3
  cell: slim
  latent_size: 4
  latent_input: thumbnail
  latent_width: 32
  latent_hidden: 32
  conditioning: film
  task_gain: 15
  head: flow
  loss: log_mse
  context_weight: 0.5
  kl_weight: 0.002
  free_nats: 0
  teacher_forcing: 0
predrnn:
  layers: 2
  hidden: 24
  kernel: 3
  cell: slim
  head: flow
  loss: log_mse
  context_weight: 0.5
  teacher_forcing: 0
svg:
  hidden: 32
  widths: [32, 48]
  norm: group
  code_size: 32
  lstm_size: 64
  latent_size: 4
  kl_weight: 0.002
  always_forced: false
  head: flow
  loss: log_mse
  context_weight: 0.5
  teacher_forcing: 0
phydnet:
  hidden: 24
  branch_units: 1
  branch_kernel: 1
  order: 5
  lstm_widths: []
  moment_weight: 0.1
  head: flow
  loss: log_mse
  context_weight: 0.5
  teacher_forcing: 0
simvp:
  hidden: 24
  width: 64
  blocks: 3
  mlp_ratio: 2
  norm: group
  drop_path: 0
  head: flow
  loss: log_mse
diffusion:
  widths: [32, 32, 32]
  blocks: 1
  code_size: 64
  head: flow
  loss: log_mse
  offset_noise: 0
  log_sigma: 0.7
  start_noise: 5
  rounds: false
unet:
  widths: [32, 64, 96, 128]
ewc:
  weight: 10000
  clips: 32
lwf:
  weight: 300
rehearsal:
  clips: 16
er:
  bytes: 1700000
der:
  bytes: 1700000
agem:
  bytes: 1700000
meta_replay:
  rank: null
  chunk: 1024
generator:
  patch: 4
  widths: [32]
  latent_size: 16
  backdrop: true
  task_gain: 15
  frames_per_clip: 4
  mse_weight: 200
  kl_weight: 0.002
training:
  steps: 120
  batch_size: 6
  learning_rate: 0.004
  adam_beta2: 0.99
  schedule: one_cycle
  max_grad_norm: 1
evaluation:
  samples: 1
adaptation:
  learning_rate: 0.0003
