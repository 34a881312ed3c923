# Checks the plumbing in a few minutes. Its scores say nothing about the methods.
extends: fast
mixture:
  hidden: 8
predrnn:
  hidden: 8
svg:
  hidden: 8
  widths: [8]
phydnet:
  hidden: 8
simvp:
  hidden: 4
  width: 8
diffusion:
  widths: [8, 8]
unet:
  widths: [8, 8]
ewc:
  clips: 2
rehearsal:
  clips: 2
meta_replay:
  hidden: [32]
generator:
  widths: [8]
training:
  steps: 6
  batch_size: 2
evaluation:
  max_clips: 64
adaptation:
  steps: 1
