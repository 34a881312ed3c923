# About five minutes of one H100 for a method, by estimate: the forms of `fast`, several times as wide.
# It is not tuned, and has not been run on a GPU. The estimate leaves out scoring and compiling, and assumes
# speeds that prototypes suggest: 3,600 clips/s for `unet` on four robots, and 2,000 for `cpl-base` on KTH.
# A strategy that replays takes up to about twice as long.
extends: fast
mixture:
  layers: 3
  hidden: 64
  latent_size: 16
  latent_width: 64
  latent_hidden: 64
predrnn:
  layers: 3
  hidden: 64
svg:
  hidden: 64
  widths: [64, 128]
  code_size: 128
  lstm_size: 256
  latent_size: 16
phydnet:
  hidden: 64
  lstm_widths: [64]
simvp:
  hidden: 64
  width: 128
  blocks: 4
  mlp_ratio: 4
diffusion:
  widths: [64, 128, 128]
  blocks: 2
  code_size: 256
unet:
  widths: [64, 128, 192, 256]
er:
  bytes: 32000000
der:
  bytes: 32000000
agem:
  bytes: 32000000
generator:
  widths: [64, 128]
  latent_size: 64
training:
  steps: 1200
  batch_size: 64
  learning_rate: 0.002
